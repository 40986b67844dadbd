#include "codelets/density/fft.hpp"

#define POCKETFFT_NO_MULTITHREADING
#include <gemmi/third_party/pocketfft_hdronly.h>

namespace ewald::density {
namespace {

constexpr std::ptrdiff_t term_bytes = sizeof(Term);

std::complex<float>* as_standard(Term* terms) { return reinterpret_cast<std::complex<float>*>(terms); }

/// Transforms the columns of a whole period of rows, and copies out the rows that are kept.
Term* transform_down(const Box& box, int axis, Term* table, Term* out) {
  const std::size_t width = box.kept(0);
  const pocketfft::stride_t strides{term_bytes * box.kept(0), term_bytes};
  pocketfft::c2c<float>({std::size_t(box.period[axis]), width}, strides, strides, {0}, pocketfft::FORWARD,
                        as_standard(table), as_standard(table), 1);
  for (int i = 0; i < box.kept(axis); ++i) out = std::copy_n(table + box.frequency(axis, i) * width, width, out);
  return out;
}

}  // namespace

void FftPlanes::cpu(const Params& params, In<double> slab, Scratch<Term> scratch, Out<Term> planes) {
  const Box& box = params.box;
  const std::size_t length = box.period[0];
  const std::size_t half = length / 2 + 1;
  const int unwrapped = std::min(box.stored[0], box.period[0] - box.shift[0]);
  Term* const table = scratch.data;  // First holds the real rows.
  auto* const reals = reinterpret_cast<float*>(table);
  Term* const along_x = table + plane_terms(box);
  Term* out = planes.data;
  const double* row = slab.data + params.planes.first * box.plane_size();
  for (int plane = 0; plane < params.planes.count; ++plane) {
    if (box.stored[0] < box.period[0]) std::fill_n(reals, length * box.stored[1], 0.0F);
    for (int y = 0; y < box.stored[1]; ++y, row += box.stored[0]) {
      std::copy_n(row, unwrapped, reals + y * length + box.shift[0]);
      std::copy(row + unwrapped, row + box.stored[0], reals + y * length);
    }
    pocketfft::r2c<float>({std::size_t(box.stored[1]), length}, {std::ptrdiff_t(sizeof(float) * length), sizeof(float)},
                          {term_bytes * std::ptrdiff_t(half), term_bytes}, 1, pocketfft::FORWARD, reals,
                          as_standard(along_x), 1);
    const std::size_t width = box.kept(0);
    for (int y = 0; y < box.period[1]; ++y) {
      Term* const target = table + box.place(1, y) * width;
      if (y < box.stored[1]) {
        std::copy_n(along_x + y * half, width, target);
      } else {
        std::fill_n(target, width, Term{});
      }
    }
    out = transform_down(box, 1, table, out);
  }
}

void FftColumns::cpu(const Params& params, Many<In<Term>> planes, Scratch<Term> scratch, Out<Term> rows) {
  const Box& box = params.box;
  const std::size_t width = box.kept(0);
  Term* out = rows.data;
  for (int k = params.rows.first; k < params.rows.first + params.rows.count; ++k) {
    int z = 0;
    for (const In<Term>& slab : planes) {
      for (std::size_t first = 0; first < slab.size; first += FftPlanes::output_size(box, 1)) {
        std::copy_n(&slab[first + k * width], width, &scratch[box.place(2, z++) * width]);
      }
    }
    for (; z < box.period[2]; ++z) std::fill_n(&scratch[box.place(2, z) * width], width, Term{});
    out = transform_down(box, 2, scratch.data, out);
  }
}

}  // namespace ewald::density
