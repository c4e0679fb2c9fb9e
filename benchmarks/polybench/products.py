"""Products of matrices and vectors, and the statistics made of them."""

import math

import numpy as np

from benchmarks.polybench.catalog import ALPHA, BETA, data, f64, kernel


@kernel("correlation", 600)
def _(size):
    N, M = size + 2, size

    def correlation(X: f64[N, M], corr: f64[M, M], mean: f64[M], std: f64[M]):
        for j in range(M):
            mean[j] = 0.0
            for i in range(N):
                mean[j] += X[i, j]
            mean[j] /= N
        for j in range(M):
            std[j] = 0.0
            for i in range(N):
                std[j] += (X[i, j] - mean[j]) ** 2
            std[j] = math.sqrt(std[j] / N)
            if std[j] <= 0.1:
                std[j] = 1.0
        for i in range(N):
            for j in range(M):
                X[i, j] = (X[i, j] - mean[j]) / (math.sqrt(N) * std[j])
        for i in range(M):
            corr[i, i] = 1.0
            for j in range(i + 1, M):
                corr[i, j] = 0.0
                for k in range(N):
                    corr[i, j] += X[k, i] * X[k, j]
                corr[j, i] = corr[i, j]

    return correlation, data((N, M), (M, M), M, M)


@kernel("covariance", 600)
def _(size):
    N, M = size + 2, size

    def covariance(X: f64[N, M], cov: f64[M, M], mean: f64[M]):
        for j in range(M):
            mean[j] = 0.0
            for i in range(N):
                mean[j] += X[i, j]
            mean[j] /= N
        for i in range(N):
            for j in range(M):
                X[i, j] -= mean[j]
        for i in range(M):
            for j in range(i, M):
                cov[i, j] = 0.0
                for k in range(N):
                    cov[i, j] += X[k, i] * X[k, j]
                cov[i, j] /= N - 1
                cov[j, i] = cov[i, j]

    return covariance, data((N, M), (M, M), M)


@kernel("gemm", 600)
def _(size):
    M, N, K = size, size + 2, size + 4

    def gemm(alpha: f64, beta: f64, C: f64[M, N], A: f64[M, K], B: f64[K, N]):
        for i in range(M):
            for j in range(N):
                C[i, j] *= beta
            for k in range(K):
                for j in range(N):
                    C[i, j] += alpha * A[i, k] * B[k, j]

    return gemm, [ALPHA, BETA, *data((M, N), (M, K), (K, N))]


@kernel("2mm", 500)
def _(size):
    P, Q, R, S = size, size + 2, size + 4, size + 6

    def two_mm(alpha: f64, beta: f64, A: f64[P, Q], B: f64[Q, R], C: f64[R, S], D: f64[P, S]):
        T = np.empty((P, R))
        for i in range(P):
            for j in range(R):
                T[i, j] = 0.0
                for k in range(Q):
                    T[i, j] += alpha * A[i, k] * B[k, j]
        for i in range(P):
            for j in range(S):
                D[i, j] *= beta
                for k in range(R):
                    D[i, j] += T[i, k] * C[k, j]

    return two_mm, [ALPHA, BETA, *data((P, Q), (Q, R), (R, S), (P, S))]


@kernel("3mm", 400)
def _(size):
    P, Q, R, S, T = size, size + 2, size + 4, size + 6, size + 8

    def three_mm(A: f64[P, Q], B: f64[Q, R], C: f64[R, S], D: f64[S, T], G: f64[P, T]):
        E, F = np.zeros((P, R)), np.zeros((R, T))
        for i in range(P):
            for j in range(R):
                for k in range(Q):
                    E[i, j] += A[i, k] * B[k, j]
        for i in range(R):
            for j in range(T):
                for k in range(S):
                    F[i, j] += C[i, k] * D[k, j]
        for i in range(P):
            for j in range(T):
                G[i, j] = 0
                for k in range(R):
                    G[i, j] += E[i, k] * F[k, j]

    return three_mm, data((P, Q), (Q, R), (R, S), (S, T), (P, T))


@kernel("doitgen", 100)
def _(size):
    R, Q, P = size, size + 1, size + 2

    def doitgen(A: f64[R, Q, P], C: f64[P, P]):
        for r in range(R):
            for q in range(Q):
                row = np.zeros(P)
                for p in range(P):
                    for s in range(P):
                        row[p] += A[r, q, s] * C[s, p]
                for p in range(P):
                    A[r, q, p] = row[p]

    return doitgen, data((R, Q, P), (P, P))


@kernel("symm", 500)
def _(size):
    M, N = size, size + 2

    def symm(alpha: f64, beta: f64, C: f64[M, N], A: f64[M, M], B: f64[M, N]):
        for i in range(M):
            for j in range(N):
                below = 0
                for k in range(i):
                    C[k, j] += alpha * A[i, k] * B[i, j]
                    below += A[i, k] * B[k, j]
                C[i, j] = beta * C[i, j] + alpha * (A[i, i] * B[i, j] + below)

    return symm, [ALPHA, BETA, *data((M, N), (M, M), (M, N))]


@kernel("syrk", 600)
def _(size):
    N, M = size + 2, size

    def syrk(alpha: f64, beta: f64, C: f64[N, N], A: f64[N, M]):
        for i in range(N):
            for j in range(i + 1):
                C[i, j] *= beta
            for k in range(M):
                for j in range(i + 1):
                    C[i, j] += alpha * A[i, k] * A[j, k]

    return syrk, [ALPHA, BETA, *data((N, N), (N, M))]


@kernel("syr2k", 500)
def _(size):
    N, M = size + 2, size

    def syr2k(alpha: f64, beta: f64, C: f64[N, N], A: f64[N, M], B: f64[N, M]):
        for i in range(N):
            for j in range(i + 1):
                C[i, j] *= beta
            for k in range(M):
                for j in range(i + 1):
                    C[i, j] += A[j, k] * alpha * B[i, k] + B[j, k] * alpha * A[i, k]

    return syr2k, [ALPHA, BETA, *data((N, N), (N, M), (N, M))]


@kernel("trmm", 600)
def _(size):
    M, N = size, size + 2

    def trmm(alpha: f64, A: f64[M, M], B: f64[M, N]):
        for i in range(M):
            for j in range(N):
                for k in range(i + 1, M):
                    B[i, j] += A[k, i] * B[k, j]
                B[i, j] = alpha * B[i, j]

    return trmm, [ALPHA, *data((M, M), (M, N))]


@kernel("gemver", 2000)
def _(N):
    def gemver(alpha: f64, beta: f64, A: f64[N, N], u1: f64[N], v1: f64[N], u2: f64[N], v2: f64[N],
               w: f64[N], x: f64[N], y: f64[N], z: f64[N]):  # fmt: skip
        for i in range(N):
            for j in range(N):
                A[i, j] += u1[i] * v1[j] + u2[i] * v2[j]
        for i in range(N):
            for j in range(N):
                x[i] += beta * A[j, i] * y[j]
        for i in range(N):
            x[i] += z[i]
        for i in range(N):
            for j in range(N):
                w[i] += alpha * A[i, j] * x[j]

    return gemver, [ALPHA, BETA, *data((N, N), *[N] * 8)]


@kernel("gesummv", 1300)
def _(N):
    def gesummv(alpha: f64, beta: f64, A: f64[N, N], B: f64[N, N], x: f64[N], y: f64[N]):
        for i in range(N):
            ax = bx = 0.0
            for j in range(N):
                ax += A[i, j] * x[j]
                bx += B[i, j] * x[j]
            y[i] = alpha * ax + beta * bx

    return gesummv, [ALPHA, BETA, *data((N, N), (N, N), N, N)]


@kernel("atax", 2000)
def _(size):
    M, N = size, size + 2

    def atax(A: f64[M, N], x: f64[N], y: f64[N]):
        for j in range(N):
            y[j] = 0
        for i in range(M):
            dot = 0.0
            for j in range(N):
                dot += A[i, j] * x[j]
            for j in range(N):
                y[j] += A[i, j] * dot

    return atax, data((M, N), N, N)


@kernel("bicg", 2000)
def _(size):
    N, M = size + 2, size

    def bicg(A: f64[N, M], s: f64[M], q: f64[N], p: f64[M], r: f64[N]):
        for j in range(M):
            s[j] = 0.0
        for i in range(N):
            q[i] = 0.0
            for j in range(M):
                s[j] += r[i] * A[i, j]
                q[i] += A[i, j] * p[j]

    return bicg, data((N, M), M, N, M, N)


@kernel("mvt", 2000)
def _(N):
    def mvt(x1: f64[N], x2: f64[N], y1: f64[N], y2: f64[N], A: f64[N, N]):
        for i in range(N):
            for j in range(N):
                x1[i] = x1[i] + A[i][j] * y1[j]
        for i in range(N):
            for j in range(N):
                x2[i] = x2[i] + A[j][i] * y2[j]

    return mvt, data(N, N, N, N, (N, N))
