# The ten cv.glmnet calls of one Offset-DML fit. glmnet.py runs this.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
step <- as.numeric(arguments[2])
power <- as.numeric(arguments[3])

x <- as(Matrix::readMM(file.path(folder, "x.mtx")), "CsparseMatrix")
d <- read.csv(file.path(folder, "rows.csv"))
set.seed(0)

one_model <- function(x, y, free_last) {
  # Every column is standardised, so this factor leaves a penalty of sd ^ power. Age is not 0/1.
  share <- Matrix::colMeans(x != 0)
  factor <- ifelse(share > 0 & share < 1, sqrt(share * (1 - share)), 0.5) ^ (power - 1)
  if (free_last) factor[ncol(x)] <- 0
  folds <- sample(rep_len(1:5, length(y)))
  fit <- function(lambda) {
    cv.glmnet(x, y, family = "binomial", foldid = folds, lambda = lambda, penalty.factor = factor)
  }
  # Not timed: find the minimum, so that the timed path can end one step past it.
  top <- glmnet(x, y, family = "binomial", penalty.factor = factor, nlambda = 3,
                lambda.min.ratio = 0.9)$lambda[1]
  depth <- 0.08
  repeat {
    grid <- top * step ^ (0:ceiling(log(depth) / log(step)))
    best <- which.min(fit(grid)$cvm)
    if (best < length(grid)) break
    depth <- depth / 2
  }
  seconds <- system.time(model <- fit(grid[1:(best + 1)]))[["elapsed"]]
  c(seconds, as.vector(coef(model, s = "lambda.min")), if (!free_last) 0)
}

with_treatment <- cbind(x, d$treatment)
models <- c(
  lapply(0:4, function(k) {
    rows <- d$fold != k & d$outcome == 0
    one_model(x[rows, ], d$treatment[rows], FALSE)
  }),
  lapply(0:4, function(k) one_model(with_treatment[d$fold != k, ], d$outcome[d$fold != k], TRUE))
)
write.table(do.call(rbind, models), file.path(folder, "models.txt"), row.names = FALSE,
            col.names = FALSE)
