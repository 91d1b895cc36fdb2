"""Reading the same values from each binary or compressed format."""

from compression import zstd
from pathlib import Path

import numpy as np
import pandas

import fastmix

N_VALUES = 1_000_000


class ReadFormat:
    params = ["a.parquet", "partitioned", "lists.parquet", "a.feather", "a.npz", "a.csv.zst"]
    param_names = ("path",)
    number, repeat, rounds = 1, 3, 1

    def setup_cache(self):
        values = np.random.default_rng(0).normal(size=N_VALUES).round(5)
        frame = pandas.DataFrame(values.reshape(-1, 8)).add_prefix("x")
        frame.to_parquet("a.parquet")
        frame.assign(site=frame.index % 16).to_parquet("partitioned", partition_cols=["site"])
        pandas.DataFrame({"vector": list(values.reshape(-1, 400))}).to_parquet("lists.parquet")
        frame.to_feather("a.feather")
        np.savez("a.npz", frame.to_numpy())
        Path("a.csv.zst").write_bytes(zstd.compress(frame.to_csv(index=False).encode()))

    def time_read(self, path):
        fastmix.read(path)
