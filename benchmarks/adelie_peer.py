"""One cross-validated lasso by adelie, and its refit. lasso.py runs this."""

import sys
import time
from pathlib import Path

import adelie
import numpy as np
import scipy.io

folder, step = Path(sys.argv[1]), float(sys.argv[2])
x = scipy.io.mmread(folder / "x.mtx").tocsc()
y = np.loadtxt(folder / "rows.csv", delimiter=",", skiprows=1)[:, 1].copy()
# glmnet's penalty scale, with no centring to slow the sparse products.
spread = np.sqrt(np.ravel(x.power(2).mean(axis=0)) - np.ravel(x.mean(axis=0)) ** 2)
scale = 1 / np.where(spread > 0, spread, 1)
matrix, family = adelie.matrix.sparse(x.multiply(scale).tocsc()), adelie.glm.binomial(y)

size = round(np.log(np.loadtxt(folder / "depths.txt")[1]) / np.log(step)) + 2
while True:  # only the run whose path ends one step past its minimum counts
    start, path = time.perf_counter(), {"min_ratio": step ** (size - 1), "lmda_path_size": size}
    tuned = adelie.cv_grpnet(matrix, family, seed=0, progress_bar=False, **path)
    if tuned.best_idx + 2 == size:
        break
    size = tuned.best_idx + 2
fit = adelie.grpnet(
    matrix, family, lmda_path=tuned.lmdas[:-1], early_exit=False, progress_bar=False
)
row = np.r_[time.perf_counter() - start, fit.intercepts[-1], fit.betas[-1].toarray()[0] * scale]
np.savetxt(folder / "models.txt", row[None])
