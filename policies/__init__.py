"""How policies are made: the trainer of the shipped `ppo`, and an example of your own."""
