# Called by matching.py, with the folder of its data and the ratio.
suppressMessages({library(MatchIt); library(survival)})
given <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(file.path(given[1], "rows.csv"))
matching <- system.time(
  found <- suppressWarnings(matchit(treatment ~ score, rows, distance = rows$score,
                                    caliper = 0.2, ratio = as.integer(given[2])))
)[["elapsed"]]
ours <- rows[rows$set >= 0, ]
fitting <- system.time(
  fit <- coxph(Surv(day, event) ~ treatment + strata(set), ours, ties = "breslow")
)[["elapsed"]]
cat(format(c(matching, sum(found$weights > 0), fitting, coef(fit), sqrt(vcov(fit))), digits = 12))
