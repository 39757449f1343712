# Run in this folder: Rscript prcomp.R
# Data from R's datasets package: iris (Anderson 1935, Fisher 1936) and USArrests (McNeil 1977).
source("json.R")

fields <- function(fit, data) {
  rows <- c(1, 2, nrow(data))
  list(
    sdev = I(fit$sdev), rotation = fit$rotation, center = fit$center, scale = fit$scale,
    x = fit$x[rows, , drop = FALSE], predicted = predict(fit, 2 * data[rows, ] + 1),
    importance = summary(fit)$importance
  )
}

cases <- function(data) list(
  data = data, cov = cov(data), cor = cor(data),
  default = fields(prcomp(data), data),
  scaled = fields(prcomp(data, scale. = TRUE), data),
  uncentred = fields(prcomp(data, center = FALSE), data),
  uncentred_scaled = fields(prcomp(data, center = FALSE, scale. = TRUE), data),
  given = fields(prcomp(data, center = 1:4, scale. = c(2, 0.5, 4, 1)), data),
  given_centre_scaled = fields(prcomp(data, center = 1:4, scale. = TRUE), data),
  rank = fields(prcomp(data, rank. = 2), data),
  tol = fields(prcomp(data, tol = 0.1), data),
  rank_and_tol = fields(prcomp(data, tol = 0.5, rank. = 3), data)
)

write_json(list(iris = cases(iris[1:4]), USArrests = cases(USArrests)), "prcomp.json")
