# Run in this folder: Rscript dependent.R
# Data: lynx (Elton and Nicholson 1942), from R's datasets package; aml (Embury et al. 1977) and melanoma
# (Andersen et al. 1993), from its boot package.
source("json.R")
library(survival)
library(boot)
data(aml, package = "boot")
set.seed(1)
R <- 40000
moments <- function(b) list(t0 = I(b$t0), bias = I(colMeans(b$t) - b$t0), se = I(apply(b$t, 2, sd)))

series <- as.numeric(log(lynx))
lagged <- function(s) {
  d <- s - mean(s)
  c(mean(s[1:50]), sum(d[-1] * d[-length(d)]) / sum(d^2), max(s))
}
autoregression <- function(s, n, phi) mean(s) + filter(rnorm(n), phi, "recursive")

lifetimes <- function(d, ...) c(mean(d[, 1]), mean(d[, 2]), sum(d[, 1] * d[, 2]) / nrow(d))
cases <- cbind(aml$time, aml$cens)
by_group <- cbind(aml$group, aml$group)
failures <- survfit(Surv(time, cens) ~ group, aml)
censorings <- survfit(Surv(time - 0.001 * cens, 1 - cens) ~ group, aml)

skin <- data.frame(time = melanoma$time, died = as.numeric(melanoma$status == 1), size = log(melanoma$thickness))
cox <- coxph(Surv(time, died) ~ size, skin)
thick <- function(d) c(mean(d$time), mean(d$died), mean(d$died * d$size))
with_cox <- function(sim) moments(censboot(
  skin, thick, R / 4, survfit(cox), survfit(Surv(time - 0.001 * died, 1 - died) ~ 1, skin), sim = sim, cox = cox
))

write_json(list(
  R = R / 4, lynx = series, aml = aml, melanoma = skin, slope = coef(cox),
  series = list(
    fixed = moments(tsboot(series, lagged, R, l = 20, sim = "fixed")),
    unwrapped = moments(tsboot(series, lagged, R, l = 20, sim = "fixed", endcorr = FALSE)),
    shorter = moments(tsboot(series, lagged, R, l = 7, sim = "fixed", n.sim = 60)),
    geometric = moments(tsboot(series, lagged, R, l = 20, sim = "geom")),
    model = moments(tsboot(series, lagged, R, sim = "model", ran.gen = autoregression, ran.args = 0.8)),
    scramble = moments(tsboot(series, lagged, R, sim = "scramble")),
    ranks = moments(tsboot(series, lagged, R, sim = "scramble", norm = FALSE))
  ),
  censored = list(
    ordinary = moments(censboot(cases, lifetimes, R, strata = aml$group)),
    cond = moments(censboot(cases, lifetimes, R, failures, censorings, by_group, "cond")),
    weird = moments(censboot(cases, lifetimes, R, failures, strata = aml$group, sim = "weird"))
  ),
  cox = list(model = with_cox("model"), cond = with_cox("cond"))
), "dependent.json")
