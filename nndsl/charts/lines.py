from nndsl.draw.charts import CHART_SUFFIXES as CHART_SUFFIXES  # noqa: F401, E402 forward
from nndsl.draw.charts import Series as Line  # noqa: F401, E402 forward
from nndsl.draw.charts import Subplot as Panel  # noqa: F401, E402 forward
from nndsl.draw.charts import check_chart_format as check_chart_format  # noqa: F401, E402 forward
from nndsl.draw.charts import write_chart as write_chart  # noqa: F401, E402 forward
