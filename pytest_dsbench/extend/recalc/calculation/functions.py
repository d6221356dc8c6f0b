"""What Excel's functions take and give, which decides where an ordinary formula intersects a range.

A letter stands for each parameter, and those after ``|`` repeat:

- ``v``: one value. A range is intersected with the formula's row or column, unless an array is being calculated.
- ``r``: a range or an array, taken whole. Operators inside it still intersect.
- ``a``: an array. Nothing inside it intersects, as in ``SUMPRODUCT``.
- ``s``: one value, even inside ``a``. This is why ``SUMPRODUCT(IF(...))`` needs an array formula.
- ``p``: passed on as the result, and so of the kind that the call itself is.
"""

_PARAMETERS = {
    "|r": """AND AREAS AVEDEV AVERAGE AVERAGEA COLUMN COLUMNS CONCAT COUNT COUNTA COUNTBLANK DAVERAGE DCOUNT DCOUNTA
        DEVSQ DGET DMAX DMIN DPRODUCT DSTDEV DSTDEVP DSUM DVAR DVARP GCD GEOMEAN HARMEAN IMPRODUCT IMSUM ISFORMULA
        ISOMITTED ISREF KURT LCM MAX MAXA MEDIAN MIN MINA MULTINOMIAL N OR PHONETIC PRODUCT ROW ROWS SHEET SHEETS SKEW
        SKEW.P STDEV STDEV.P STDEV.S STDEVA STDEVP STDEVPA SUM SUMSQ T VAR VAR.P VAR.S VARA VARP VARPA XOR
        ANCHORARRAY SINGLE GETPIVOTDATA _TRO_ALL _TRO_LEADING _TRO_TRAILING""",
    "|a": """BYCOL BYROW CHISQ.TEST CHITEST CHOOSECOLS CHOOSEROWS CORREL COVAR COVARIANCE.P COVARIANCE.S F.TEST FILTER
        FREQUENCY FTEST GROUPBY GROWTH HSTACK INTERCEPT LAMBDA LINEST LOGEST MAKEARRAY MAP MDETERM MINVERSE MMULT MODE
        MODE.MULT MODE.SNGL PEARSON PERCENTOF PIVOTBY REDUCE RSQ SCAN SLOPE SORT SORTBY STEYX SUMPRODUCT SUMX2MY2
        SUMX2PY2 SUMXMY2 TREND VSTACK""",
    "r|v": """COUNTIF LARGE OFFSET PERCENTILE PERCENTILE.EXC PERCENTILE.INC PERCENTRANK PERCENTRANK.EXC PERCENTRANK.INC
        QUARTILE QUARTILE.EXC QUARTILE.INC SMALL TRANSPOSE TRIMMEAN TRIMRANGE Z.TEST ZTEST""",
    "a|v": "ARRAYTOTEXT DROP EXPAND IRR MIRR TAKE TOCOL TOROW UNIQUE WRAPCOLS WRAPROWS",
    "aa|v": "FORECAST.ETS.SEASONALITY FORECAST.ETS.STAT PROB T.TEST TTEST XIRR",
    "a|s": "INDEX",
    "v|r": "CELL NPV SUBTOTAL",
    "v|a": "FORECAST FORECAST.LINEAR FVSCHEDULE LOOKUP XNPV",
    "vaa|v": "FORECAST.ETS FORECAST.ETS.CONFINT",
    "vr|v": "MATCH RANK RANK.AVG RANK.EQ TEXTAFTER TEXTBEFORE XMATCH",
    "vrr|v": "TEXTSPLIT XLOOKUP",
    "sr|v": "HLOOKUP VLOOKUP",
    "vv|a": "NETWORKDAYS WORKDAY",
    "vva|r": "AGGREGATE",
    "vvv|a": "NETWORKDAYS.INTL SERIESSUM WORKDAY.INTL",
    "rv|r": "AVERAGEIF SUMIF TEXTJOIN",
    "|rv": "COUNTIFS",
    "r|rv": "AVERAGEIFS MAXIFS MINIFS SUMIFS",
    "s|p": "CHOOSE IF",
    "|s": "IFERROR IFNA",
}
_BY_FUNCTION = {name: pattern.split("|") for pattern, names in _PARAMETERS.items() for name in names.split()}

GIVE_ARRAYS = frozenset(
    """ANCHORARRAY BYCOL BYROW CHOOSECOLS CHOOSEROWS DROP EXPAND FILTER FILTERXML FREQUENCY GROUPBY GROWTH HSTACK LINEST
    LOGEST MAKEARRAY MAP MINVERSE MMULT MODE.MULT MUNIT PIVOTBY RANDARRAY SCAN SEQUENCE SORT SORTBY TAKE TEXTSPLIT TOCOL
    TOROW TRANSPOSE TREND UNIQUE VSTACK WRAPCOLS WRAPROWS""".split()  # noqa: SIM905
)
VOLATILE = frozenset(("NOW", "RAND", "RANDARRAY", "RANDBETWEEN", "TODAY"))
"""Their results depend on the date or on chance."""


def parameter(function: str, place: int) -> str:
    """The letter of a function's parameter, counted from 0."""
    first, repeated = _BY_FUNCTION.get(function, ("", "v"))
    return first[place] if place < len(first) else repeated[(place - len(first)) % len(repeated)]
