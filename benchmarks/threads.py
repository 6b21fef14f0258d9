"""run_study on two threads against one: three comparisons, one outcome and 50 negative controls."""

import argparse
import logging
import tempfile
import timeit
from functools import partial
from pathlib import Path

from timings import STUDY

import omop_dml as od
from omop_dml.synth.vocabulary import NULL_OUTCOMES


def compare(persons, seed):
    study = od.load_study(STUDY)
    with tempfile.TemporaryDirectory() as folder:
        od.write_cdm(path := Path(folder, "cdm.duckdb"), od.make_hospital(persons, seed).tables)
        with od.connect(path) as cdm:
            od.run_study(cdm, study.model_copy(update={"negative_controls": []}))  # loads kernels
            many = study.model_copy(update={"negative_controls": list(NULL_OUTCOMES)})
            one, two = (
                timeit.timeit(
                    partial(od.run_study, cdm, many, n_jobs=jobs), "gc.enable()", number=1
                )
                for jobs in (1, 2)
            )
    print(f"{persons:,} persons: {one:.1f} s, {two:.1f} s, {one / two:.2f}x", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--persons", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--seed", type=int, default=81)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for persons in options.persons:
        compare(persons, options.seed)
