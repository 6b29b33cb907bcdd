# Rscript survival_grf.R FOLDER THREADS, for benchmarks/other_outcomes.py. Its files are those of survival_comprisk.py.
library(grf)

given <- commandArgs(trailingOnly = TRUE)
setwd(given[1])
threads <- as.integer(given[2])
train <- as.matrix(read.csv("train.csv", header = FALSE))
test <- as.matrix(read.csv("test.csv", header = FALSE))

# A grid of times, the fast log-rank split and no out-of-bag predictions are its own ways to be quick.
grid <- unique(quantile(train[train[, 2] > 0, 1], seq(0, 1, length.out = 100), names = FALSE))
seconds <- system.time(forest <- survival_forest(
  train[, -(1:2)], train[, 1], train[, 2],
  failure.times = grid, num.trees = 100, fast.logrank = TRUE, compute.oob.predictions = FALSE,
  num.threads = threads, seed = 0
))[["elapsed"]]
survival <- predict(forest, test, prediction.type = "Nelson-Aalen", num.threads = threads)$predictions
writeLines(as.character(c(seconds, -rowSums(log(survival)))), "result.txt")
