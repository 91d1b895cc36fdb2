"""Reading text files with the same number of values, in common CSV dialects."""

import numpy as np
import pandas

import fastmix

VALUE_COUNT = 500_000


class ReadText:
    params = ["plain", "missing values", "decimal commas", "spaces", "text column", "wide"]
    param_names = ("dialect",)
    number, repeat, rounds, timeout = 1, 3, 1, 300

    def setup_cache(self):
        rng = np.random.default_rng(0)
        values = rng.normal(size=VALUE_COUNT).round(5)
        frame, wide = (pandas.DataFrame(values.reshape(-1, d)).add_prefix("x") for d in (8, 5000))
        frame.to_csv("plain.csv", index=False)
        frame.mask(rng.random(frame.shape) < 0.05).to_csv(
            "missing values.csv", index=False, na_rep="NA"
        )
        frame.to_csv("decimal commas.csv", index=False, sep=";", decimal=",")
        frame.to_csv("spaces.csv", index=False, sep=" ")
        frame.rename("row {}".format).to_csv("text column.csv", index_label="id")
        wide.to_csv("wide.csv", index=False)

    def time_read(self, dialect):
        fastmix.read(f"{dialect}.csv")
