# Run in this folder: Rscript boot.R
# Data: city (Cochran 1977), aircondit (Proschan 1963) and gravity (Cressie 1982), from R's boot package;
# mtcars (Henderson and Velleman 1981), from its datasets package.
source("json.R")
library(boot)
set.seed(1)

ends <- function(row) I(unname(tail(row[1, ], 2)))

intervals <- function(R, conf) {
  ratio <- function(d, i) {
    t <- sum(d$x[i]) / sum(d$u[i])
    c(t, sum((d$x[i] - t * d$u[i])^2) / sum(d$u[i])^2)
  }
  b <- boot(city, ratio, R)
  L <- (city$x - b$t0[1] * city$u) / mean(city$u)
  plain <- suppressWarnings(boot.ci(b, conf, c("norm", "basic", "perc", "bca"), index = 1, L = L))
  studentised <- suppressWarnings(boot.ci(b, conf, "stud"))
  list(
    conf = conf, t0 = b$t0, t = b$t, L = L,
    norm = ends(plain$normal), basic = ends(plain$basic), perc = ends(plain$percent), bca = ends(plain$bca),
    stud = ends(studentised$student), norm_with_variance = ends(boot.ci(b, conf, "norm", index = 1, var.t0 = b$t0[2])$normal)
  )
}

R <- 100000
moments <- function(b) list(t0 = b$t0, bias = mean(b$t) - b$t0, se = sd(b$t))

ratio <- function(d, i) sum(d$x[i]) / sum(d$u[i])
weighted_ratio <- function(d, w) sum(d$x * w) / sum(d$u * w)
hours <- function(d, i) mean(d[i])
last_two <- gravity[as.numeric(gravity$series) >= 7, ]
last_two$series <- as.numeric(last_two$series)
difference <- function(d, i) mean(d$g[i][d$series == 7]) - mean(d$g[i][d$series == 8])
prediction_error <- function(d, i, j) mean(d[i]) - mean(d[j])
city_influence <- empinf(data = city, statistic = weighted_ratio, stype = "w", type = "jack")

write_json(list(
  city = city, aircondit = aircondit, gravity = last_two, mtcars = mtcars[c("mpg", "wt", "disp", "cyl")],
  R = R,
  intervals = list(usual = intervals(199, 0.95), between = intervals(150, 0.8), extreme = intervals(25, 0.99)),
  city_jackknife = city_influence,
  lm = coef(lm(mpg ~ wt + disp, mtcars)),
  schemes = list(
    ordinary = moments(boot(city, ratio, R)),
    balanced = moments(boot(city, ratio, R, sim = "balanced")),
    antithetic = moments(boot(city, ratio, R, sim = "antithetic", L = city_influence)),
    weights = moments(boot(city, weighted_ratio, R, stype = "w")),
    importance = moments(boot(city, ratio, R, weights = (1:10) / 55)),
    mean = moments(boot(aircondit$hours, hours, R)),
    predictions = moments(boot(aircondit$hours, prediction_error, R, m = 3)),
    parametric = moments(boot(
      aircondit$hours, median, R, sim = "parametric",
      ran.gen = function(d, mle) rexp(length(d), 1 / mle), mle = mean(aircondit$hours)
    )),
    strata = moments(boot(last_two, difference, R, strata = last_two$series)),
    permutation = moments(boot(last_two, difference, R, sim = "permutation"))
  )
), "boot.json")
