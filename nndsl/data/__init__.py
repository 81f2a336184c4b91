"""The data pipeline: from files to the arrays that a model takes, and from its results back to files.

1. `readers` turn a file into a `Table` of text cells, or into arrays. `frames` does so for a DataFrame.
2. `tables.schema` infers each column's kind: number, category, identifier, time or text.
3. `tables.time_index` finds the time index, and checks its order, repeats and gaps.
4. `loading` and `dataset` run those three, and find the inputs and the targets of each layer.
5. `preprocessing` and `scaling` fit an encoding to the training rows, and apply it to any rows. `windows` cuts series.
   `audio` checks a pair of recordings, and splits it.
6. `training` and `prediction` run the model, and `metrics` scores it.
7. `writers` write the results.
"""
