//! The error function, and the GELU.
//!
//! The coefficients, lowest first, are near-minimax fits by Lawson's iteration on Chebyshev nodes. Those for f32 are as few as keep it
//! within its bound, since an activation after a product has nothing to hide its time behind.

use super::Number;
use ordinate_ir::Arithmetic;

/// `erf(x) / x - 1`, in powers of `x * x`, up to 0.75 in f32 and to 1 in f64.
const NEAR_F32: [f64; 5] =
    [0.1283790860158133, -0.37611929645961334, 0.11273735354011818, -0.02636024127547819, 0.0041588168134921305];
const NEAR_F64: [f64; 12] = [
    0.12837916709551256,
    -0.3761263890318355,
    0.11283791670945247,
    -0.026866170643275133,
    0.0052239776074150665,
    -0.0008548325989315822,
    0.00012055295309694914,
    -1.4924744466232057e-05,
    1.64475153620508e-06,
    -1.6209158985447134e-07,
    1.372290624127886e-08,
    -7.801063599837987e-10,
];

/// The logarithm of `1 - erf(x)`, in powers of `x - 1`, up to where `erf` rounds to 1. In f32 it is to base 2, and that is at 4. In f64 it
/// is natural, and that is at 6.
const FAR_F32: [f64; 7] = [
    -2.668416716449784,
    -3.8072251522858624,
    -1.216344211659604,
    -0.059966100185996185,
    0.014447301868418208,
    -0.0027743236912258565,
    0.00030564690853246423,
];
const FAR_F64: [f64; 19] = [
    -1.8496055099332482,
    -2.638967514234788,
    -0.843107256358677,
    -0.04156109804180376,
    0.010033825374357597,
    -0.0019779025675838,
    0.00023732248008856156,
    2.6277879029136264e-05,
    -2.7159120336544144e-05,
    9.608912495080468e-06,
    -2.059785298989763e-06,
    1.4288588188178008e-07,
    9.754136111262297e-08,
    -5.203540843516103e-08,
    1.491074206008008e-08,
    -2.8639046334968533e-09,
    3.6823238478196197e-10,
    -2.8814679886531256e-11,
    1.0390899481186944e-12,
];

/// The logarithm to base 2 of the normal distribution's tail beyond `x`, in powers of `x`. The fit ends at 5.6. The polynomial goes on
/// falling, and underflows before 16.
const TAIL_F32: [f64; 7] = [
    -1.0,
    -1.1511169242515145,
    -0.4590821252039159,
    -0.052928394748883056,
    0.007725879941597208,
    -0.0006486305160967598,
    1.7901765111516532e-05,
];

impl Number<'_, '_> {
    pub(crate) fn gelu(self) -> Self {
        let size = self.abs().binary(Arithmetic::Min, 16.0);
        let tail = match self.scalar.bits() {
            32 => size.polynomial(TAIL_F32.into_iter()).normal_exp2(),
            _ => (size * std::f64::consts::FRAC_1_SQRT_2).erf().fma(-0.5, 0.5),
        };
        (-size).fma(tail, self.binary(Arithmetic::Maximum, 0.0))
    }

    pub(crate) fn erf(self) -> Self {
        let (near, far): (&[f64], &[f64]) = self.by_precision((&NEAR_F32, &FAR_F32), (&NEAR_F64, &FAR_F64));
        let near = self.fma((self * self).polynomial(near.iter().copied()), self);
        let logarithm =
            (self.abs().binary(Arithmetic::Min, self.by_precision(4.0, 6.0)) - 1.0).polynomial(far.iter().copied());
        let rest = if self.scalar.bits() == 32 { logarithm.normal_exp2() } else { logarithm.exp() };
        near.unless(self.abs().ge(self.by_precision(0.75, 1.0)), (-rest + 1.0).with_sign_of(self))
    }
}
