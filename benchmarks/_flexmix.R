# One start of flexmix for each seed: Rscript _flexmix.R TABLE K CLASSIFY SEED...
# The table's column y is the response, and a column id, if any, holds the groups.
# Prints the seconds in flexmix and the log-likelihood, a line a seed; and if a column line holds
# each row's true component, 0 or 1, the share of the rows that are classified rightly.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(flexmix))
rows <- read.csv(arguments[1], colClasses = "numeric")
terms <- paste(setdiff(names(rows), c("y", "id", "line")), collapse = " + ")
model <- as.formula(paste("y ~", terms, if ("id" %in% names(rows)) "| id"))
for (seed in as.integer(arguments[-(1:3)])) {
  set.seed(seed)
  start <- Sys.time()
  fit <- try(
    flexmix(model, data = rows, k = as.integer(arguments[2]), control = list(classify = arguments[3])),
    silent = TRUE
  )
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  failed <- inherits(fit, "try-error")
  right <- if (failed || is.null(rows$line)) 0.5 else mean(clusters(fit) - 1 == rows$line)
  cat(seconds, if (failed) "-inf" else sprintf("%.6f", fit@logLik), max(right, 1 - right), "\n")
}
