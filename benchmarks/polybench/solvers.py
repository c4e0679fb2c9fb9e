"""Factorisations, solvers and dynamic programs."""

import math

import numpy as np

from benchmarks.polybench.catalog import data, f64, i32, kernel, positive_definite


@kernel("cholesky", 800)
def _(N):
    def cholesky(A: f64[N, N]):
        for i in range(N):
            for j in range(i):
                for k in range(j):
                    A[i, j] -= A[i, k] * A[j, k]
                A[i, j] /= A[j, j]
            for k in range(i):
                A[i, i] -= A[i, k] ** 2
            A[i, i] = math.sqrt(A[i, i])

    return cholesky, [positive_definite(N)]


@kernel("lu", 700)
def _(N):
    def lu(A: f64[N, N]):
        for i in range(N):
            for j in range(i):
                for k in range(j):
                    A[i, j] -= A[i, k] * A[k, j]
                A[i, j] /= A[j, j]
            for j in range(i, N):
                for k in range(i):
                    A[i, j] -= A[i, k] * A[k, j]

    return lu, [positive_definite(N)]


@kernel("ludcmp", 700)
def _(N):
    def ludcmp(A: f64[N, N], b: f64[N], x: f64[N], y: f64[N]):
        for i in range(N):
            for j in range(i):
                w = A[i, j]
                for k in range(j):
                    w -= A[i, k] * A[k, j]
                A[i, j] = w / A[j, j]
            for j in range(i, N):
                w = A[i, j]
                for k in range(i):
                    w -= A[i, k] * A[k, j]
                A[i, j] = w
        for i in range(N):
            w = b[i]
            for j in range(i):
                w -= A[i, j] * y[j]
            y[i] = w
        for i in range(N - 1, -1, -1):
            w = y[i]
            for j in range(i + 1, N):
                w -= A[i, j] * x[j]
            x[i] = w / A[i, i]

    return ludcmp, [positive_definite(N), *data(N, N, N)]


@kernel("gramschmidt", 400)
def _(size):
    M, N = 2 * size, size

    def gramschmidt(A: f64[M, N], R: f64[N, N], Q: f64[M, N]):
        for k in range(N):
            norm = 0.0
            for i in range(M):
                norm += A[i, k] * A[i, k]
            R[k, k] = math.sqrt(norm)
            for i in range(M):
                Q[i, k] = A[i, k] / R[k, k]
            for j in range(k + 1, N):
                R[k, j] = 0.0
                for i in range(M):
                    R[k, j] += Q[i, k] * A[i, j]
                for i in range(M):
                    A[i, j] -= Q[i, k] * R[k, j]

    return gramschmidt, data((M, N), (N, N), (M, N))


@kernel("trisolv", 2000)
def _(N):
    def trisolv(L: f64[N, N], x: f64[N], b: f64[N]):
        for i in range(N):
            x[i] = b[i]
            for j in range(i):
                x[i] -= L[i, j] * x[j]
            x[i] /= L[i, i]

    return trisolv, [positive_definite(N), *data(N, N)]


@kernel("durbin", 2000)
def _(N):
    def durbin(r: f64[N], y: f64[N]):
        z = np.empty(N)
        y[0] = alpha = -r[0]
        beta = 1.0
        for k in range(1, N):
            beta = (1 - alpha * alpha) * beta
            total = 0.0
            for i in range(k):
                total += r[k - i - 1] * y[i]
            alpha = -(r[k] + total) / beta
            for i in range(k):
                z[i] = y[i] + alpha * y[k - i - 1]
            for i in range(k):
                y[i] = z[i]
            y[k] = alpha

    return durbin, [0.5 / np.arange(2, N + 2), *data(N)]


@kernel("floyd-warshall", 500)
def _(N):
    def floyd_warshall(path: i32[N, N]):
        for k in range(N):
            for i in range(N):
                for j in range(N):
                    if path[i, k] + path[k, j] < path[i, j]:
                        path[i, j] = path[i, k] + path[k, j]

    return floyd_warshall, [np.random.default_rng(0).integers(1, 999, (N, N), np.int32)]


def pairs_up(first, second):
    if first + second == 3:
        return 1
    return 0


def better(first, second):
    return first if first >= second else second


@kernel("nussinov", 800)
def _(N):
    def nussinov(bases: i32[N], table: i32[N, N]):
        for i in range(N - 1, -1, -1):
            for j in range(i + 1, N):
                table[i, j] = better(table[i, j], table[i, j - 1])
                if i + 1 < N:
                    table[i, j] = better(table[i, j], table[i + 1, j])
                    if i < j - 1:
                        table[i, j] = better(table[i, j], table[i + 1, j - 1] + pairs_up(bases[i], bases[j]))
                    else:
                        table[i, j] = better(table[i, j], table[i + 1, j - 1])
                for k in range(i + 1, j):
                    table[i, j] = better(table[i, j], table[i, k] + table[k + 1, j])

    return nussinov, [np.random.default_rng(0).integers(0, 4, N, np.int32), np.zeros((N, N), np.int32)]
