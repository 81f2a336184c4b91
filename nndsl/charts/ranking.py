from nndsl.draw.charts import write_ranking as write_ranking  # noqa: F401, E402 forward
