"""Stencils and recursive filters."""

import math

import numpy as np

from benchmarks.polybench.catalog import data, f64, kernel, steps


@kernel("adi", 300)
def _(N):
    T = steps(N)

    def adi(u: f64[N, N], v: f64[N, N], p: f64[N, N], q: f64[N, N]):
        dx = 1.0 / N
        dt = 1.0 / T
        rx = 2.0 * dt / dx**2
        ry = dt / dx**2
        a = -rx / 2
        b = 1 + rx
        d = -ry / 2
        e = 1 + ry
        for t in range(T):
            for i in range(1, N - 1):
                v[0, i] = 1.0
                p[i, 0] = 0.0
                q[i, 0] = v[0, i]
                for j in range(1, N - 1):
                    pivot = a * p[i, j - 1] + b
                    p[i, j] = -a / pivot
                    q[i, j] = ((1 + 2 * d) * u[j, i] - d * (u[j, i - 1] + u[j, i + 1]) - a * q[i, j - 1]) / pivot
                v[-1, i] = 1.0
                for j in range(N - 2, 0, -1):
                    v[j, i] = p[i, j] * v[j + 1, i] + q[i, j]
            for i in range(1, N - 1):
                u[i, 0] = 1.0
                p[i, 0] = 0.0
                q[i, 0] = u[i, 0]
                for j in range(1, N - 1):
                    pivot = d * p[i, j - 1] + e
                    p[i, j] = -d / pivot
                    q[i, j] = ((1 + 2 * a) * v[i, j] - a * (v[i - 1, j] + v[i + 1, j]) - d * q[i, j - 1]) / pivot
                u[i, -1] = 1.0
                for j in range(N - 2, 0, -1):
                    u[i, j] = p[i, j] * u[i, j + 1] + q[i, j]

    return adi, data(*[(N, N)] * 4)


@kernel("deriche", 2000)
def _(size):
    W, H = size + 2, size
    alpha = 0.25

    def deriche(image: f64[W, H], out: f64[W, H]):
        y1, y2 = np.empty_like(image), np.empty_like(image)
        decay = math.exp(-alpha)
        gain = (1 - decay) ** 2 / (1 + 2 * alpha * decay - math.exp(2 * alpha))
        a1 = a5 = gain
        a2 = a6 = gain * decay * (alpha - 1)
        a3 = a7 = gain * decay * (alpha + 1)
        a4 = a8 = -gain * decay**2
        b1, b2 = pow(2.0, -alpha), -(decay**2)
        for i in range(W):
            xm1 = ym1 = ym2 = 0.0
            for j in range(H):
                y1[i, j] = a1 * image[i, j] + a2 * xm1 + b1 * ym1 + b2 * ym2
                xm1 = image[i, j]
                ym2, ym1 = ym1, y1[i, j]
        for i in range(W):
            xp1 = xp2 = yp1 = yp2 = 0.0
            for j in range(H - 1, -1, -1):
                y2[i, j] = a3 * xp1 + a4 * xp2 + b1 * yp1 + b2 * yp2
                xp2, xp1 = xp1, image[i, j]
                yp2, yp1 = yp1, y2[i, j]
        for i in range(W):
            for j in range(H):
                out[i, j] = y1[i, j] + y2[i, j]
        for j in range(H):
            tm1 = ym1 = ym2 = 0.0
            for i in range(W):
                y1[i, j] = a5 * out[i, j] + a6 * tm1 + b1 * ym1 + b2 * ym2
                tm1 = out[i, j]
                ym2, ym1 = ym1, y1[i, j]
        for j in range(H):
            tp1 = tp2 = yp1 = yp2 = 0.0
            for i in range(W - 1, -1, -1):
                y2[i, j] = a7 * tp1 + a8 * tp2 + b1 * yp1 + b2 * yp2
                tp2, tp1 = tp1, out[i, j]
                yp2, yp1 = yp1, y2[i, j]
        for i in range(W):
            for j in range(H):
                out[i, j] = y1[i, j] + y2[i, j]

    return deriche, data((W, H), (W, H))


@kernel("fdtd-2d", 600)
def _(size):
    T, X, Y = steps(size), size, size + 2

    def fdtd_2d(ex: f64[X, Y], ey: f64[X, Y], hz: f64[X, Y], source: f64[T]):
        for t in range(T):
            for j in range(Y):
                ey[0, j] = source[t]
            for i in range(1, X):
                for j in range(Y):
                    ey[i, j] -= 0.5 * (hz[i, j] - hz[i - 1, j])
            for i in range(X):
                for j in range(1, Y):
                    ex[i, j] -= 0.5 * (hz[i, j] - hz[i, j - 1])
            for i in range(X - 1):
                for j in range(Y - 1):
                    hz[i, j] -= 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])

    return fdtd_2d, data((X, Y), (X, Y), (X, Y), T)


def diffuse(old, new):
    n = len(old)
    for i in range(1, n - 1):
        for j in range(1, n - 1):
            for k in range(1, n - 1):
                around = (
                    old[i - 1, j, k]
                    + old[i + 1, j, k]
                    + old[i, j - 1, k]
                    + old[i, j + 1, k]
                    + old[i, j, k - 1]
                    + old[i, j, k + 1]
                )
                new[i, j, k] = old[i, j, k] + (around - 6 * old[i, j, k]) / 8


@kernel("heat-3d", 100)
def _(N):
    T = steps(N)

    def heat_3d(A: f64[N, N, N], B: f64[N, N, N]):
        for t in range(T):
            diffuse(A, B)
            diffuse(B, A)

    return heat_3d, data((N, N, N), (N, N, N))


@kernel("jacobi-1d", 2000)
def _(N):
    T = steps(N)

    def jacobi_1d(A: f64[N], B: f64[N]):
        for _ in range(T):
            for i in range(1, N - 1):
                B[i] = (A[i - 1] + A[i] + A[i + 1]) / 3
            for i in range(1, N - 1):
                A[i] = (B[i - 1] + B[i] + B[i + 1]) / 3

    return jacobi_1d, data(N, N)


@kernel("jacobi-2d", 600)
def _(N):
    T = steps(N)

    def jacobi_2d(A: f64[N, N], B: f64[N, N]):
        for t in range(T):
            for i in range(1, N - 1):
                for j in range(1, N - 1):
                    B[i, j] = 0.2 * (A[i, j] + A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
            for i in range(1, N - 1):
                for j in range(1, N - 1):
                    A[i, j] = 0.2 * (B[i, j] + B[i - 1, j] + B[i + 1, j] + B[i, j - 1] + B[i, j + 1])

    return jacobi_2d, data((N, N), (N, N))


@kernel("seidel-2d", 400)
def _(N):
    T = steps(N)

    def seidel_2d(A: f64[N, N]):
        for t in range(T):
            for i in range(1, N - 1):
                for j in range(1, N - 1):
                    A[i, j] = (
                        A[i - 1, j - 1] + A[i - 1, j] + A[i - 1, j + 1]
                        + A[i, j - 1] + A[i, j] + A[i, j + 1]
                        + A[i + 1, j - 1] + A[i + 1, j] + A[i + 1, j + 1]
                    ) / 9  # fmt: skip

    return seidel_2d, data((N, N))
