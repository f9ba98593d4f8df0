"""Trains the shipped CoinRun policy. `policies/MODEL_CARD.md` has the method and the commands."""
