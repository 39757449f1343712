# Run in this folder: Rscript jack_after_boot.R
# Data: city (Cochran 1977), from R's boot package. The draws are those of gd.boot(..., R = 200, seed = 1),
# which jack_after_boot_draws.txt holds as each row's count, a line for each replicate.
source("json.R")
library(boot)

counts <- as.matrix(read.table("jack_after_boot_draws.txt"))
ratio <- function(d, f) sum(d$x * f) / sum(d$u * f)
b <- boot(city, ratio, nrow(counts), stype = "f")
b$t <- matrix(apply(counts, 1, ratio, d = city))

# jack.after.boot only draws, so run it with our counts in place of its own, and record what it draws.
drawn <- function(...) {
  curves <- list()
  heights <- c()
  seen <- list()
  spy <- jack.after.boot
  environment(spy) <- list2env(list(
    boot.array = function(...) counts,
    plot = function(x, ...) seen$x <<- x,
    lines = function(x, y, ...) curves[[length(curves) + 1]] <<- y,
    abline = function(h, ...) heights <<- c(heights, h),
    text = function(x, y, labels, ...) seen$order <<- labels
  ), parent = asNamespace("boot"))
  spy(b, ...)
  list(order = seen$order, influence = seen$x, quantiles = do.call(cbind, curves), overall = unname(heights))
}

write_json(list(
  u = city$u, x = city$x, default = drawn(), raw = drawn(stinf = FALSE, alpha = c(0, 0.3, 1)),
  given = drawn(useJ = FALSE, L = city$x), jack = empinf(data = city, statistic = ratio, stype = "f", type = "jack")
), "jack_after_boot.json")
