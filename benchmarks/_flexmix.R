# One start of flexmix for each seed: Rscript _flexmix.R TABLE K CLASSIFY SEED...
# The table's column y is the response, and a column id, if any, holds the groups.
# Prints the seconds in flexmix and the log-likelihood, a line a seed.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(flexmix))
rows <- read.csv(arguments[1], colClasses = "numeric")
terms <- paste(setdiff(names(rows), c("y", "id")), collapse = " + ")
model <- as.formula(paste("y ~", terms, if ("id" %in% names(rows)) "| id"))
for (seed in as.integer(arguments[-(1:3)])) {
  set.seed(seed)
  start <- Sys.time()
  fit <- try(
    flexmix(model, data = rows, k = as.integer(arguments[2]), control = list(classify = arguments[3])),
    silent = TRUE
  )
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  cat(seconds, if (inherits(fit, "try-error")) "-inf" else sprintf("%.6f", fit@logLik), "\n")
}
