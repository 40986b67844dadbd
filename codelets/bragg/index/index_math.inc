#include "codelets/bragg/index/cosine.inc"

/// The sum of cos(2 pi (x a + y b + z c)) over the terms (a, b, c). Without `HasZ`, z is 1.
template <bool HasZ, class D, class V>
EWALD_INLINE V score(D d, const SearchTerm* terms, int count, V x, V y, V z) {
  V sum = op::Zero(d);
  for (int i = 0; i < count; ++i) {
    const V rest = HasZ ? op::Mul(z, op::Set(d, terms[i].c)) : op::Set(d, terms[i].c);
    sum = op::Add(
        sum, cosine_of_turns(d, op::MulAdd(x, op::Set(d, terms[i].a), op::MulAdd(y, op::Set(d, terms[i].b), rest))));
  }
  return sum;
}
