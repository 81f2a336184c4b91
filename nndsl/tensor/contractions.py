"""Products with a matrix (dense, sparse, or a table look-up), and the products that give a matrix's gradient."""

from dataclasses import dataclass

import numpy as np

from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.movement import picked, readers
from nndsl.tensor.program import Array, Extents, Primitive, Tensor, Type, matrix, require


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _same_rows(a: Type, b: Type) -> None:
    require(a.batch and a[:3] == b[:3], f"{a} and {b} differ in their rows")


@dataclass(frozen=True)
class Product(Primitive):
    """The channels at each position, times a matrix."""

    def type(self, *operands: Type) -> Type:
        x, weights = operands
        require(x.batch and not weights.batch and x.channels == weights.positions, f"cannot multiply {x} by {weights}")
        return x.sized(channels=weights.channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, weights = operands
        return np.asarray(_rows(x) @ weights[0, 0]).reshape(*x.shape[:3], -1)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        x, weights = result.operands
        build = result.builder
        return build.apply(Outer(), x, cotangent) if index else build.apply(self, cotangent, build.transpose(weights))


@dataclass(frozen=True)
class Distances(Product):
    """Sums squared differences in place of products. Multiplied out, they would cancel to noise far from the origin."""

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, centres = operands
        return np.asarray(sum((x[..., [k]] - centres[:, :, [k]]) ** 2 for k in range(x.shape[-1])))

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        x, centres = result.operands
        build = result.builder
        pull = cotangent * 2.0
        if index:
            return centres * build.sum_to(pull, matrix(1, result.type.channels)) - build.apply(Outer(), x, pull)
        return x * build.across("sum", pull) - build.apply(Product(), pull, build.transpose(centres))


@dataclass(frozen=True)
class Outer(Primitive):
    """The outer product of the operands' channels, summed over time, batch and positions."""

    def type(self, *operands: Type) -> Type:
        _same_rows(*operands)
        return matrix(operands[0].channels, operands[1].channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return np.asarray(_rows(operands[0]).T @ _rows(operands[1]))[None, None]


@dataclass(frozen=True)
class Grouped(Product):
    """Several products, interleaved: on both sides, channel `c` belongs to group `c % groups`, and meets no other."""

    groups: int

    def type(self, *operands: Type) -> Type:
        x, weights = operands
        require(not (x.channels % self.groups or weights.channels % self.groups), "the groups do not fit")
        return super().type(x.sized(channels=x.channels // self.groups), weights)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, weights = (_by_group(operand, self.groups) for operand in operands)
        return np.asarray(x @ weights).transpose(1, 2, 0).reshape(*operands[0].shape[:3], -1)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        x, weights = result.operands
        build = result.builder
        if index:
            return build.apply(GroupedOuter(self.groups), x, cotangent)
        return build.apply(self, cotangent, build.take(weights, transposed_groups(weights.type, self.groups)))


@dataclass(frozen=True)
class GroupedOuter(Outer):
    groups: int

    def type(self, *operands: Type) -> Type:
        return super().type(operands[0].sized(channels=operands[0].channels // self.groups), operands[1])

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, y = (_by_group(operand, self.groups) for operand in operands)
        return np.asarray(x.swapaxes(1, 2) @ y).transpose(1, 2, 0).reshape(1, 1, x.shape[2], -1)


def transposed_groups(weights: Type, groups: int) -> Array:
    """The index that transposes the matrix of each group."""
    places = np.arange(weights.size).reshape(weights.positions, -1, groups)
    return places.swapaxes(0, 1).reshape(-1, weights.positions * groups)


def _by_group(x: Array, groups: int) -> Array:
    return x.reshape(-1, x.shape[-1] // groups, groups).transpose(2, 0, 1)


@dataclass(frozen=True)
class Lookup(Primitive):
    """The row of a matrix that each number names. A number that names no row gives zeros."""

    def type(self, *operands: Type) -> Type:
        numbers, table = operands
        require(numbers.batch and numbers.size == 1 and not table.batch, f"cannot look {numbers} up in {table}")
        return numbers.sized(channels=table.channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        numbers = operands[0][..., 0]
        table = operands[1][0, 0]
        return picked(table, np.where((numbers >= 0) & (numbers < len(table)), numbers, -1).astype(int), 0)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        numbers, table = result.operands
        return result.builder.apply(ScatterAdd(table.type.positions), numbers, cotangent) if index else None


@dataclass(frozen=True)
class ScatterAdd(Primitive):
    """A matrix in which each row is the sum of the rows of values whose number names it."""

    rows: int

    def type(self, *operands: Type) -> Type:
        _same_rows(*operands)
        return matrix(self.rows, operands[1].channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        numbers = operands[0].ravel()
        named = (numbers >= 0) & (numbers < self.rows)
        total = np.zeros((self.rows, operands[1].shape[-1]))
        np.add.at(total, numbers[named].astype(int), _rows(operands[1])[named])
        return total[None, None]


@dataclass(frozen=True)
class SparseProduct(Primitive):
    """Channel `n` is the sum of `x[index[j, n]] * weights[j, n]`. Each column of the index ends in any -1 it has."""

    index: ConstantTable

    def type(self, *operands: Type) -> Type:
        x, weights = operands
        fits = x.batch and x.positions == 1 and self.index.values.max() < x.channels
        require(fits and weights == matrix(*self.index.values.shape), "the pattern does not fit")
        return x.sized(channels=weights.channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, weights = operands
        return np.asarray(np.sum(picked(x[:, :, 0], self.index.values, 2) * weights, 2, keepdims=True))

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        x, weights = result.operands
        build = result.builder
        if index:
            return build.apply(SparseOuter(self.index), x, cotangent)
        places = readers(self.index.values, x.type.channels).T
        targets = np.where(places < 0, -1, places % result.type.channels)
        return build.apply(SparseProduct(ConstantTable(targets)), cotangent, build.take(weights, places))


@dataclass(frozen=True)
class SparseOuter(Primitive):
    """`Outer`, at the pairs of a `SparseProduct` alone."""

    index: ConstantTable

    def type(self, *operands: Type) -> Type:
        _same_rows(*operands)
        return matrix(*self.index.values.shape)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, y = map(_rows, operands)
        rows = [np.where(row >= 0, np.sum(x[:, row] * y, 0), 0) for row in self.index.values]
        return np.array(rows)[None, None]
