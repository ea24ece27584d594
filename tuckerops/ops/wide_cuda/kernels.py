"""The Triton kernels. Importing this needs Triton.

The contraction's arrays have the batch last. `vectors` [cores, rows, samples] stacks the modes'
vectors, and `gradient` [cores, outputs, samples] is the vector on the output axis. An axis of the
core is a `tiling.Axis`, and several axes make a group with one flat index.
"""

import triton
import triton.language as tl

SIZE, STEP, ROW, RESULT = (tl.constexpr(field) for field in range(4))  # an Axis's fields
GRADIENT, ABSENT = tl.constexpr(-1), tl.constexpr(-2)  # in place of a row


@triton.jit
def _kronecker(
    vectors,
    gradient,
    samples,
    index,
    sample,
    mask,
    AXES: tl.constexpr,
    SKIPPED: tl.constexpr,
):
    """Entries `index` of the Kronecker product of a group's vectors, but for number SKIPPED."""
    product = 1.0
    for k in tl.static_range(len(AXES)):
        if k != SKIPPED and AXES[k][ROW] != ABSENT:
            entry = index if len(AXES) == 1 else index // AXES[k][STEP] % AXES[k][SIZE]
            first = gradient if AXES[k][ROW] == GRADIENT else vectors + AXES[k][ROW] * samples
            product *= tl.load(first + entry * samples + sample, mask, other=0).to(tl.float32)
    return product


@triton.jit
def partials(
    core,
    vectors,
    gradient,
    results,
    samples,
    splits,
    LOOPED: tl.constexpr,
    INNER: tl.constexpr,
    OUTER: tl.constexpr,
    SIZES: tl.constexpr,
    STRIDES: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_B: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PRECISION: tl.constexpr,
    HUGE: tl.constexpr,
):
    """Adds to `results` the core contracted on all axes but one, for each axis with a RESULT row.

    The core is [cores, p, k, n] with STRIDES, and p, k and n are the groups LOOPED, INNER and
    OUTER. For each p, the tensor cores take t = a · core[p], where a is the inner group's product.
    Then t, scaled by the looped group's product, is a term of the outer axis's result; and t times
    the outer vector is a term of each looped axis's result.

    `results` is [cores, splits, rows, samples], in float32 and zeroed. ROWS has the rows of
    `vectors`, `gradient` and `results`. Only one thread ever adds to an entry, so sums repeat.
    """
    P: tl.constexpr = SIZES[0]
    K_TILES: tl.constexpr = (SIZES[1] + BLOCK_K - 1) // BLOCK_K
    N_TILES: tl.constexpr = (SIZES[2] + BLOCK_N - 1) // BLOCK_N
    if HUGE:
        samples = tl.cast(samples, tl.int64)
    blocks = tl.cdiv(samples, BLOCK_B)
    sample = tl.program_id(0) % blocks * BLOCK_B + tl.arange(0, BLOCK_B)
    real = sample < samples
    part = tl.program_id(0) // blocks
    core += part // splits * STRIDES[0]
    vectors += part // splits * ROWS[0] * samples
    gradient += part // splits * ROWS[1] * samples
    results += part * ROWS[2] * samples

    # This program's share of the steps, of which each is one p of one tile.
    share = tl.cdiv(P * K_TILES * N_TILES, splits)
    start = (part % splits).to(tl.int32) * share
    end = tl.minimum(start + share, P * K_TILES * N_TILES)
    for tile in tl.range(start // P, tl.cdiv(end, P), disable_licm=True):
        k = tile % K_TILES * BLOCK_K + tl.arange(0, BLOCK_K)
        n = tile // K_TILES * BLOCK_N + tl.arange(0, BLOCK_N)
        k_mask = real[:, None] & (k < SIZES[1])[None, :]
        n_mask = real[:, None] & (n < SIZES[2])[None, :]
        a = _kronecker(vectors, gradient, samples, k[None, :], sample[:, None], k_mask, INNER, -1)
        a = a.to(core.dtype.element_ty)
        c = _kronecker(vectors, gradient, samples, n[None, :], sample[:, None], n_mask, OUTER, -1)
        total = tl.zeros((BLOCK_B, BLOCK_N), tl.float32)
        offsets = k[:, None] * STRIDES[2] + n[None, :] * STRIDES[3]
        inside = (k < SIZES[1])[:, None] & (n < SIZES[2])[None, :]
        for p in range(tl.maximum(start - tile * P, 0), tl.minimum(end - tile * P, P)):
            weights = tl.load(core + p * STRIDES[1] + offsets, inside, other=0)
            # Asked for first, so that it arrives while the tensor cores work.
            scale = _kronecker(
                vectors, gradient, samples, p, sample[:, None], real[:, None], LOOPED, -1
            )
            t = tl.dot(a, weights, input_precision=PRECISION)
            if OUTER[0][RESULT] != ABSENT:
                total += scale * t
            for j in tl.static_range(len(LOOPED)):
                if LOOPED[j][RESULT] != ABSENT:
                    others = _kronecker(vectors, gradient, samples, p, sample, real, LOOPED, j)
                    row = LOOPED[j][RESULT] + p // LOOPED[j][STEP] % LOOPED[j][SIZE]
                    term = tl.sum(t * c, 1) * others
                    tl.atomic_add(results + row * samples + sample, term, real, sem="relaxed")
        if OUTER[0][RESULT] != ABSENT:
            places = (OUTER[0][RESULT] + n[None, :]) * samples + sample[:, None]
            tl.atomic_add(results + places, total, n_mask, sem="relaxed")


@triton.jit
def core_gradient(
    vectors,
    gradient,
    results,
    samples,
    splits,
    LEADING: tl.constexpr,
    TRAILING: tl.constexpr,
    SIZES: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_B: tl.constexpr,
    PRECISION: tl.constexpr,
    HUGE: tl.constexpr,
):
    """The sum over samples of the outer product of every axis's vector.

    It is a matrix product between the Kronecker products of the LEADING and the TRAILING axes,
    which exist only as tiles. `results` is [cores, splits, *SIZES].
    """
    M_TILES: tl.constexpr = (SIZES[0] + BLOCK_M - 1) // BLOCK_M
    N_TILES: tl.constexpr = (SIZES[1] + BLOCK_N - 1) // BLOCK_N
    if HUGE:
        samples = tl.cast(samples, tl.int64)
    m = (tl.program_id(0) // N_TILES % M_TILES * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    n = (tl.program_id(0) % N_TILES * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    part = tl.program_id(0) // (M_TILES * N_TILES)
    vectors += part // splits * samples * ROWS[0]
    gradient += part // splits * samples * ROWS[1]

    steps = tl.cdiv(samples, BLOCK_B)
    share = tl.cdiv(steps, splits)
    start = part % splits * share
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(start, tl.minimum(start + share, steps)):
        sample = step * BLOCK_B + tl.arange(0, BLOCK_B)
        m_mask = (m < SIZES[0]) & (sample < samples)[None, :]
        n_mask = (n < SIZES[1]) & (sample < samples)[:, None]
        a = _kronecker(vectors, gradient, samples, m, sample[None, :], m_mask, LEADING, -1)
        b = _kronecker(vectors, gradient, samples, n, sample[:, None], n_mask, TRAILING, -1)
        dtype = vectors.dtype.element_ty
        total = tl.dot(a.to(dtype), b.to(dtype), total, input_precision=PRECISION)
    results += part.to(tl.int64) * (SIZES[0] * SIZES[1])
    tl.store(results + m * SIZES[1] + n, total, (m < SIZES[0]) & (n < SIZES[1]))


@triton.jit
def _tile(rows, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """This program's band of rows, and the columns, offsets and mask of its tile."""
    TILES: tl.constexpr = (WIDTH + BLOCK[1] - 1) // BLOCK[1]
    band = (tl.program_id(0) // TILES).to(tl.int64)
    row = (band * BLOCK[0] + tl.arange(0, BLOCK[0]))[:, None]
    column = (tl.program_id(0) % TILES * BLOCK[1] + tl.arange(0, BLOCK[1]))[None, :]
    return band, column, row * WIDTH + column, (row < rows) & (column < WIDTH)


@triton.jit
def _shifted(matrix, shift, column, offsets, mask, width):
    return tl.load(matrix + offsets, mask, other=0) + tl.load(shift + column, column < width)


@triton.jit
def hadamard(matrices, shifts, result, rows, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """`result = Π (matrices[k] + shifts[k])`, for matrices [rows, WIDTH] and shifts [WIDTH]."""
    _, column, offsets, mask = _tile(rows, WIDTH, BLOCK)
    product = 1.0
    for k in tl.static_range(len(matrices)):
        product *= _shifted(matrices[k], shifts[k], column, offsets, mask, WIDTH)
    tl.store(result + offsets, product, mask)


@triton.jit
def hadamard_backward(
    matrices,
    shifts,
    gradient,
    results,
    sums,
    rows,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Each matrix's gradient, and in `sums` [bands, matrices, WIDTH] its sum over each band."""
    band, column, offsets, mask = _tile(rows, WIDTH, BLOCK)
    before = tl.load(gradient + offsets, mask, other=0)
    factors = ()
    for k in tl.static_range(len(matrices)):
        factors += (_shifted(matrices[k], shifts[k], column, offsets, mask, WIDTH),)
    for k in tl.static_range(len(matrices)):
        found = before
        for later in tl.static_range(k + 1, len(matrices)):
            found *= factors[later]
        tl.store(results[k] + offsets, found, mask)
        total = tl.sum(tl.where(mask, found, 0), 0, keep_dims=True)
        tl.store(sums + (band * len(matrices) + k) * WIDTH + column, total, column < WIDTH)
        before *= factors[k]
