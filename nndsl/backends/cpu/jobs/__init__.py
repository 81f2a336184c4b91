"""Plan to job: the tables of kernel calls that the runner walks, for one batch size and length."""
