# Run in this folder: Rscript glm.R
# Data from R's datasets package: trees (Ryan, Joiner and Ryan 1976), warpbreaks (Tippett 1950), esoph (Breslow
# and Day 1980), infert (Trichopoulos and others 1976), airquality (Chambers and others 1983) and longley
# (Longley 1967); and from MASS (Venables and Ripley 2002): Insurance (Baxter, Coutts and Ross 1980).
source("json.R")

unordered <- function(data) as.data.frame(lapply(data, function(x) if (is.factor(x)) as.character(x) else x))
sets <- lapply(list(
  trees = trees, warpbreaks = warpbreaks, infert = infert[c(1:6)], longley = longley,
  esoph = transform(esoph, agegp = as.integer(agegp), alcgp = as.integer(alcgp), tobgp = as.integer(tobgp)),
  airquality = airquality,
  Insurance = transform(MASS::Insurance, Group = as.integer(Group), Age = as.integer(Age))
), unordered)
names(sets$longley) <- sub(".", "_", names(sets$longley), fixed = TRUE)
names(sets$airquality) <- sub(".", "_", names(sets$airquality), fixed = TRUE)
sets$trees$w <- rep_len(c(1, 2.5, 0.5, 3), 31)
sets$warpbreaks$w <- rep_len(c(1, 2, 0, 3, 1), 54)
sets$esoph$w <- rep_len(c(1, 2, 3), 88)
sets$esoph$trials <- sets$esoph$ncases + sets$esoph$ncontrols

# glm stops on the deviance, which settles long before the coefficients do. Restarts finish the job.
converged <- function(formula, family, data, start) {
  for (k in 1:150) {
    fit <- suppressWarnings(glm(formula, family, data, weights = prior, start = start, control = list(epsilon = 1e-11, maxit = 200)))
    start <- ifelse(is.na(coef(fit)), 0, coef(fit))
  }
  fit
}

cases <- list()
add <- function(set, formula, family, link, weights = NULL, start = NULL, ours = formula) {
  data <- sets[[set]]
  data$prior <- if (is.null(weights)) 1 else data[[weights]]
  fit <- converged(as.formula(formula), do.call(family, list(link = link)), data, start)
  brief <- suppressWarnings(summary(fit))
  table <- matrix(NA, length(coef(fit)), 4)
  table[!is.na(coef(fit)), ] <- coef(brief)
  rows <- c(1, 2, 4, 16)
  predicted <- function(type) do.call(rbind, suppressWarnings(predict(fit, data[rows, ], type = type, se.fit = TRUE))[1:2])
  cases[[paste(length(cases) + 1, set, family, link, sep = "-")]] <<- list(
    set = set, formula = ours, family = family, link = link, weights = if (is.null(weights)) "" else weights,
    table = table, deviance = deviance(fit), null_deviance = fit$null.deviance, aic = AIC(fit),
    dispersion = brief$dispersion, df = c(fit$df.residual, fit$df.null), covariances = I(vcov(fit)[1, ]),
    residuals = t(sapply(c("deviance", "pearson", "working", "response"), function(k) residuals(fit, k)[rows])),
    link_fit = predicted("link"), response_fit = predicted("response")
  )
}

for (link in c("identity", "log", "inverse", "sqrt")) {
  add("trees", "Volume ~ Girth + Height", "gaussian", link, "w")
  add("trees", "Volume ~ Girth + Height", "Gamma", link, "w")
}
for (link in c("1/mu^2", "inverse", "identity", "log")) {
  add("warpbreaks", "breaks ~ wool + tension", "inverse.gaussian", link)
  add("trees", "Height ~ log(Girth)", "inverse.gaussian", link, "w")
}
for (link in c("logit", "probit", "cauchit", "cloglog")) {
  add("infert", "case ~ age + parity + education + spontaneous + induced", "binomial", link)
  add("esoph", "cbind(ncases, ncontrols) ~ agegp + alcgp + tobgp", "binomial", link, "w")
}
for (link in c("log", "identity")) add("infert", "case ~ spontaneous + age", "binomial", link, start = c(if (link == "log") -1 else 0.3, 0, 0))
for (link in c("log", "identity", "sqrt")) add("warpbreaks", "breaks ~ wool * tension", "poisson", link, "w")
add("warpbreaks", "breaks ~ wool + tension", "poisson", "identity")
add("warpbreaks", "breaks ~ 0 + tension + wool", "quasipoisson", "log")
add("warpbreaks", "breaks ~ 1", "poisson", "log")
add("esoph", "I(ncases / trials) ~ agegp + factor(alcgp)", "binomial", "logit", "trials", ours = "I(ncases / trials) ~ agegp + C(alcgp)")
add("esoph", "cbind(ncases, ncontrols) ~ poly(agegp, 2) + scale(alcgp)", "quasibinomial", "logit")
add("Insurance", "Claims ~ District + Group + Age + offset(log(Holders))", "poisson", "log")
add("Insurance", "Claims ~ 0 + Group + Age + offset(log(Holders))", "poisson", "log")
add("Insurance", "Claims ~ Group + Age + I(Group - 2 * Age) + District + offset(log(Holders))", "poisson", "log")
add("airquality", "Ozone ~ Solar_R + Wind + Temp", "Gamma", "log")
add("trees", "Volume ~ splines::bs(Girth, df = 5)", "Gamma", "log", ours = "Volume ~ bs(Girth, df=5)")
add("longley", "Employed ~ GNP_deflator + GNP + Unemployed + Armed_Forces + Population + Year", "gaussian", "identity", ours = "Employed ~ .")
add("longley", "Employed ~ GNP + I(GNP^2) + I(GNP^3) + I(GNP^4) + I(GNP^5) + Year", "Gamma", "log", ours = "Employed ~ GNP + I(GNP**2) + I(GNP**3) + I(GNP**4) + I(GNP**5) + Year")

write_json(list(data = sets, cases = cases), "glm.json")
