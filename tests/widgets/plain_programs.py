import workbench as wb


@wb.loops
def stencil(A: wb.float32[16, 16]):
    for i in range(1, 15):
        for j in range(1, 15):
            A[i, j] = 0.5 * (A[i - 1, j + 1] + A[i, j - 1])


@wb.loops
def solve(L: wb.float32[8, 8], x: wb.float32[8]):
    for i in range(8):
        for j in range(i):
            x[i] -= L[i, j] * x[j]
        x[i] = x[i] / (2 + L[i, i] * L[i, i])


@wb.loops
def jacobi(A: wb.float32[16], B: wb.float32[16]):
    for _t in range(3):
        for i in range(1, 15):
            B[i] = (A[i - 1] + A[i + 1]) / 2
        for j in range(1, 15):
            A[j] = B[j]


@wb.loops
def two_statements(A: wb.float32[16], B: wb.float32[16]):
    for i in range(1, 16):
        A[i] = A[i] * 2
        B[i] = B[i - 1] + A[i]
