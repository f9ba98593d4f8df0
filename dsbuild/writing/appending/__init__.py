"""The parts of `Writer`: checking an episode, replaying it, describing it and storing it."""
