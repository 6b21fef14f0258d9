# The cv.glmnet calls of one Offset-DML fit, or one call on all rows. glmnet.py and lasso.py run this.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
step <- as.numeric(arguments[2])
power <- as.numeric(arguments[3])
outer_folds <- as.integer(arguments[4])

x <- as(Matrix::readMM(file.path(folder, "x.mtx")), "CsparseMatrix")
d <- read.csv(file.path(folder, "rows.csv"))
depths <- scan(file.path(folder, "depths.txt"), quiet = TRUE)
set.seed(0)

one_model <- function(x, y, depth, free_last = FALSE) {
  # Every column is standardised, so this factor leaves a penalty of sd ^ power. Age is not 0/1.
  share <- Matrix::colMeans(x != 0)
  factor <- ifelse(share > 0 & share < 1, sqrt(share * (1 - share)), 0.5) ^ (power - 1)
  if (free_last) factor[ncol(x)] <- 0
  folds <- sample(rep_len(1:5, length(y)))
  top <- glmnet(x, y, family = "binomial", penalty.factor = factor, nlambda = 3,
                lambda.min.ratio = 0.9)$lambda[1]
  # Only the run whose path ends one step past its minimum counts.
  size <- round(log(depth) / log(step)) + 2
  repeat {
    seconds <- system.time(model <- cv.glmnet(
      x, y, family = "binomial", foldid = folds, lambda = top * step ^ (1:size - 1),
      penalty.factor = factor
    ))[["elapsed"]]
    best <- which.min(model$cvm)
    if (best + 1 == size) break
    size <- best + 1
  }
  c(seconds, as.vector(coef(model, s = "lambda.min")), if (!free_last) 0)
}

with_treatment <- cbind(x, d$treatment)
models <- if (outer_folds == 0) list(one_model(x, d$outcome, depths[2])) else c(
  lapply(1:outer_folds - 1, function(k) {
    rows <- d$fold != k & d$outcome == 0
    one_model(x[rows, ], d$treatment[rows], depths[1])
  }),
  lapply(1:outer_folds - 1, function(k) {
    one_model(with_treatment[d$fold != k, ], d$outcome[d$fold != k], depths[2], TRUE)
  })
)
write.table(do.call(rbind, models), file.path(folder, "models.txt"), row.names = FALSE,
            col.names = FALSE)
