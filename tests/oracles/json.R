# Write nested lists of numbers as JSON, with every digit. A matrix becomes a list of rows.
as_json <- function(x) {
  if (is.data.frame(x)) x <- as.list(x)
  if (is.matrix(x)) return(paste0("[", paste(apply(x, 1, function(row) as_json(I(unname(row)))), collapse = ","), "]"))
  if (is.list(x)) {
    return(paste0("{", paste0('"', names(x), '":', vapply(x, as_json, ""), collapse = ",\n"), "}"))
  }
  items <- if (is.character(x) || is.factor(x)) paste0('"', x, '"') else {
    short <- sprintf("%.15g", as.numeric(x))
    ifelse(is.na(x), "NaN", ifelse(suppressWarnings(as.numeric(short)) == x, short, sprintf("%.17g", as.numeric(x))))
  }
  if (length(x) == 1 && !inherits(x, "AsIs")) items else paste0("[", paste(items, collapse = ","), "]")
}

write_json <- function(x, file) writeLines(as_json(c(list(written_by = R.version.string), x)), file)
