"""From a spec to a finished dataset. Start at `plan_build` in builder.py."""
