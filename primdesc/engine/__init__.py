"""Engines and streams, and finding the devices behind them."""
