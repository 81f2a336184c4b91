def cases(names, every, sample):
    """`pytest.mark.parametrize`, of which only the sample runs unless `--cuda` asks for more."""

    def marked(test):
        test.cases = names, list(every), list(sample)
        return test

    return marked
