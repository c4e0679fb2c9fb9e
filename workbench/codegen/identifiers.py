"""Users' names as C identifiers that mean nothing else to a C, CUDA or OpenCL compiler."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from workbench.ir.names import Names, ascii_identifier

_LANGUAGE = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace
new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
linux unix i386 main std assert errno offsetof stdin stdout stderr unroll omp simd parallel
blockDim blockIdx dim3 gridDim threadIdx warpSize half half2 nv nv_half nv_half2 nv_bfloat16 nv_bfloat162
NAN INFINITY NULL EOF BUFSIZ MAXFLOAT NZERO math_errhandling alloca
CUDARTAPI CUDARTAPI_CDECL IF_DEVICE_OR_CUDACC MAX_CANON MAX_INPUT NFDBITS PIPE_BUF L_ctermid L_cuserid L_tmpnam P_tmpdir
WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED
fpclassify signbit isfinite isinf isnan isnormal isgreater isgreaterequal isless islessequal islessgreater isunordered
exp expf log logf sqrt sqrtf tanh tanhf fabs fabsf floor floorf fmod fmodf copysign copysignf
erf erff sin sinf cos cosf rint rintf pow powf rsqrt rsqrtf checked_index
approximate_exp approximate_quotient max_or_nan min_or_nan
bfloat16 from_bfloat16 to_bfloat16 WORKBENCH_OWN_THREADS dynamic_shared copy_async commit_copies wait_copies
"""
_RESERVED = frozenset(_LANGUAGE.split())
# Macros and types come in families: vector types, the headers' constants, and our own helpers.
_FAMILIES = re.compile(
    r"(u?(char|short|int|long|longlong)|float|double)\d+(_\d+a)?|\w+_t|cuda[A-Z]\w*|CU[a-z]\w+|(emu|omp|GOMP|workbench|intrinsic|mma|ldmatrix)_\w*"
    r"|(M|FP|FLT|DBL|LDBL|HUGE|MATH|CU|CUDA|CUDART|NV|EXIT|SEEK|CLOCK|CLOCKS|TIME|NL|BC|ADJ|STA|MOD|L|P|FD)_[A-Z0-9_a-z]*[A-Z]\w*"
    r"|[A-Z_0-9]+_(MAX|MIN|BIT|WIDTH|ENDIAN|ORDER)"
    r"|(maximum|minimum|floor_div|floor_mod|absolute|power|shift_left|shift_right|sigmoid|rsqrt)_(float|double|int|long|unsigned)"
    r"|(choose|evens|reversed|maximum|minimum|absolute|floor_div|floor_mod|shift_left|shift_right|(from|to)_b?float16)_(u?char|short|u?int|float|double)\d+"
    r"|(fabs|sqrt|exp|exp_parts|log|tanh|erf|sin|cos|rsqrt|sigmoid|pow|floor|round)_(float|double)\d+"
    r"|masked_(load|store)_(u?int|float|double)\d+"
    r"|SNAN\w*|(PTHREAD|RENAME|TIMER)_[A-Z_]+"
)
# A function's name is also visible to the linker, so it must not be one that the C or CUDA libraries declare.
_MATH = """
acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 drem erf erfc erfcinv erfcx
erfinv exp exp10 exp2 expm1 fabs fadd fdim fdiv fdivide finite floor fma fmax fmin fmod fmul frexp fsub gamma hypot
ilogb isinf isnan j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint
nextafter nextdown nexttoward nextup norm norm3d norm4d normcdf normcdfinv pow pow10 rcbrt remainder remquo rhypot rint
rnorm rnorm3d rnorm4d round roundeven rsqrt scalb scalbln scalbn significand sin sincos sincospi sinh sinpi sqrt tan
tanh tgamma trunc y0 y1 yn copysign conj cabs carg cimag creal cexp clog cpow csqrt
"""
_LIBRARY = """
abort abs access all any atexit atof atoi atol ballot basename bcopy bsearch bzero calloc clock clock64 clone close
ctime div dup exit fclose ffs fflush fopen fork fprintf fputs fread free fwrite getc getenv gets gmtime index kill labs
ldiv link llabs llmax llmin localtime malloc max memchr memcmp memcpy memmove memset min mktime mmap mprotect munmap
open pause perror pipe printf putc putchar puts qsort raise rand random read realloc remove rename rewind rindex
saturate scanf select setjmp sigaction signal signgam sleep snprintf sprintf srand stat strcat strchr strcmp strcpy
strlen sync system time timezone daylight tolower toupper trap umax umin ullmax ullmin wait write uint ulong ushort tm
timespec timeval
lgamma_r lgammaf_r lgammal_r va_list libraryPropertyType MAJOR_VERSION MINOR_VERSION PATCH_LEVEL
"""
_PTXAS = ("WARP_SZ", "function_name", "inlined_at", "A7")  # NVIDIA's assembler keeps these, and crashes on the last
_MATH_IN_EACH_TYPE = [name + suffix for name in _MATH.split() for suffix in ("", "f", "l")]
_LINKED = {*_LIBRARY.split(), *_PTXAS, *_MATH_IN_EACH_TYPE}


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """Patterns of the names that only one dialect keeps: from everything, and from functions."""

    reserved: str = ""
    linked: str = ""

    def keeps(self, name: str, linked: bool) -> bool:
        """Whether the name is taken. A `linked` one is a function's, which the linker sees too."""
        if name in _RESERVED or _FAMILIES.fullmatch(name) or re.fullmatch(self.reserved, name, re.VERBOSE):
            return True
        return linked and (name in _LINKED or bool(re.fullmatch(self.linked, name, re.VERBOSE)))


class Identifiers:
    """Gives each object one identifier, as close to its name as is safe."""

    def __init__(self, vocabulary: Vocabulary, taken: frozenset[str] = frozenset()) -> None:
        self._vocabulary = vocabulary
        self._outer = taken
        self._given: dict[Hashable, str] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Identifiers first given inside are free again afterwards."""
        before = dict(self._given)
        yield
        self._given = before

    @property
    def taken(self) -> frozenset[str]:
        return frozenset(self._given.values())

    @property
    def things(self) -> list[Hashable]:
        """What has an identifier in the present scope, in the order of naming."""
        return list(self._given)

    def __call__(self, thing: Hashable, name: str, linked: bool = False) -> str:
        if thing not in self._given:
            wanted = ascii_identifier(name)
            if self._vocabulary.keeps(wanted, linked):
                wanted = f"{wanted}_"  # no header's name ends so, and neither does any that `ascii_identifier` gives
            self._given[thing] = Names(self._outer | self.taken).fresh(wanted)
        return self._given[thing]
