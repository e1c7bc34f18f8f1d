"""The names of the aggregate functions, by kind."""

from __future__ import annotations

# To DuckDB's name.
VARIANCES = {"STDDEV": "stddev_samp", "STDDEV_SAMP": "stddev_samp", "STDDEV_POP": "stddev_pop"}
VARIANCES |= {"VARIANCE": "var_samp", "VAR_SAMP": "var_samp", "VAR_POP": "var_pop"}
STATISTICS = VARIANCES | {name: name.lower() for name in ("SKEWNESS", "KURTOSIS", "PRODUCT")}
QUANTILES = {"QUANTILE": "quantile_disc", "QUANTILE_DISC": "quantile_disc", "QUANTILE_CONT": "quantile_cont"}

REGRESSIONS = (
    *("CORR", "COVAR_POP", "COVAR_SAMP", "REGR_COUNT", "REGR_SLOPE", "REGR_INTERCEPT", "REGR_R2"),
    *("REGR_AVGX", "REGR_AVGY", "REGR_SXX", "REGR_SXY", "REGR_SYY"),
)
JOINING = ("STRING_AGG", "LISTAGG", "GROUP_CONCAT")
COLLECTING = ("ARRAY_AGG", "LIST")
BITWISE = ("BIT_AND", "BIT_OR", "BIT_XOR")
# Each gives the value of one row. These say whether that has the largest of its second argument.
BY_ARGUMENT = {"ARG_MIN": False, "MIN_BY": False, "ARG_MAX": True, "MAX_BY": True}
PICKING = ("FIRST", "LAST", "ANY_VALUE", *BY_ARGUMENT)

AGGREGATES = {
    *(
        "COUNT",
        "COUNT_IF",
        "APPROX_COUNT_DISTINCT",
        "SUM",
        "AVG",
        "MIN",
        "MAX",
        "MEDIAN",
        "MODE",
        "BOOL_AND",
        "BOOL_OR",
    ),
    *(*STATISTICS, *QUANTILES, *REGRESSIONS, *JOINING, *COLLECTING, *BITWISE, *PICKING),
}
