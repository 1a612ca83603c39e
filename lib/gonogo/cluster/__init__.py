"""Runs a report on every worker of a Dask cluster. `client.py` needs the `fleet` extra."""
