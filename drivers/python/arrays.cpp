#include "drivers/python/arrays.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "codelets/core/error.hpp"
#include "drivers/python/module.hpp"

#ifdef EWALD_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ewald::python {
namespace {

std::string name_of(nb::dlpack::dtype type) {
  switch (static_cast<nb::dlpack::dtype_code>(type.code)) {
    case nb::dlpack::dtype_code::Int: return fmt::format("int{}", type.bits);
    case nb::dlpack::dtype_code::UInt: return fmt::format("uint{}", type.bits);
    case nb::dlpack::dtype_code::Float: return fmt::format("float{}", type.bits);
    case nb::dlpack::dtype_code::Complex: return fmt::format("complex{}", type.bits);
    case nb::dlpack::dtype_code::Bool: return "bool";
    default: return "another type";
  }
}

std::string text_of(const Shape& shape) {
  std::vector<std::string> extents;
  for (const std::int64_t extent : shape) extents.push_back(extent == any ? "n" : std::to_string(extent));
  return fmt::format("({}{})", fmt::join(extents, ", "), shape.size() == 1 ? "," : "");
}

nb::object helper(const char* name) { return nb::module_::import_("ewald._arrays").attr(name); }

bool is_numpy(nb::handle value) { return std::string_view(Py_TYPE(value.ptr())->tp_name) == "numpy.ndarray"; }

/// A DLPack capsule, once the work that the caller has queued on that GPU has ended. The exporter makes CUDA's legacy
/// stream wait for its own current one, but the engine's streams do not block on that.
nb::object exported_from_gpu([[maybe_unused]] nb::handle value, const std::string& name, [[maybe_unused]] int gpu) {
  if (engine().workers().cuda == 0) throw InputError(name + ": it is on a GPU, but the engine has no GPU worker");
#ifdef EWALD_WITH_CUDA
  const auto check = [&](cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // Or the caller's library would find it.
    throw std::runtime_error(fmt::format("{}: GPU {}: {}", name, gpu, cudaGetErrorString(status)));
  };
  // PyTorch exports only from the current GPU.
  struct Restorer {
    int gpu = 0;
    ~Restorer() { cudaSetDevice(gpu); }
  } restorer;
  check(cudaGetDevice(&restorer.gpu));
  check(cudaSetDevice(gpu));
  constexpr int legacy_stream = 1;  // DLPack's number.
  nb::object capsule = helper("exported")(value, name.c_str(), legacy_stream);
  check(without_gil([] { return cudaStreamSynchronize(cudaStreamLegacy); }));
  return capsule;
#else
  return nb::none();
#endif
}

/// What nanobind takes. The arrays of CuPy and JAX claim the buffer protocol on a GPU too.
nb::object importable(nb::handle value, const std::string& name) {
  if (is_numpy(value)) return nb::borrow(value);
  const nb::object gpu = helper("gpu_of")(value, name.c_str());
  if (!gpu.is_none()) return exported_from_gpu(value, name, nb::cast<int>(gpu));
  return PyObject_CheckBuffer(value.ptr()) != 0 ? nb::borrow(value) : helper("exported")(value, name.c_str());
}

nb::object pinned_bytes(std::size_t count) { return to_numpy(engine().array<std::uint8_t>(count)); }

}  // namespace

Borrowed::Borrowed(nb::handle value, std::string name, bool is_written)
    : name_(std::move(name)), is_written_(is_written) {
  const nb::object source = importable(value, name_);
  nb::ndarray<> writable;
  if (is_written && nb::try_cast(source, writable, false)) {
    array_ = nb::ndarray<nb::ro>(writable);
  } else if (is_written || !nb::try_cast(source, array_, false)) {
    throw nb::type_error(fmt::format("{}: expected an array of numbers in this machine's byte order{}", name_,
                                     is_written ? " that can be written" : "")
                             .c_str());
  }
  is_on_gpu_ = array_.device_type() == nb::device::cuda::value;
  const std::size_t alignment = std::min(array_.itemsize(), alignof(double));
  if (size() > 0 && reinterpret_cast<std::uintptr_t>(array_.data()) % alignment != 0) fail("it is not aligned");
  for (std::size_t axis = 0; axis < array_.ndim() && is_written && size() > 0; ++axis) {
    if (array_.shape(axis) > 1 && array_.stride(axis) == 0) fail("its elements overlap, so it cannot be written");
  }
}

Borrowed Borrowed::converted(nb::handle value, std::string name, nb::dlpack::dtype type, const Shape& shape) {
  nb::ndarray<nb::ro, nb::c_contig> plain;
  const bool is_as_wanted = is_numpy(value) && nb::try_cast(value, plain, false) && plain.dtype() == type &&
                            reinterpret_cast<std::uintptr_t>(plain.data()) % plain.itemsize() == 0;
  const nb::object array =
      is_as_wanted ? nb::borrow(value) : helper("on_host")(value, name.c_str(), name_of(type).c_str());
  return Borrowed(array, std::move(name), false).with_shape(shape);
}

void Borrowed::fail(const std::string& cause) const { throw InputError(name_ + ": " + cause); }

const Borrowed& Borrowed::with_shape(const Shape& wanted) const {
  const auto fits = [](std::int64_t extent, std::int64_t other) { return other == any || extent == other; };
  if (!std::ranges::equal(shape(), wanted, fits))
    fail(fmt::format("its shape is {}, but must be {}", text_of(shape()), text_of(wanted)));
  return *this;
}

bool Borrowed::is_contiguous() const {
  std::size_t step = 1;
  for (std::size_t axis = array_.ndim(); axis-- > 0 && size() > 0; step *= array_.shape(axis)) {
    if (array_.shape(axis) > 1 && std::cmp_not_equal(array_.stride(axis), step)) return false;
  }
  return true;
}

Strided<std::byte> Borrowed::rows(nb::dlpack::dtype type, bool is_written, bool is_dense) const {
  if (is_written && !is_written_) throw std::logic_error(name_ + " was borrowed only to be read");
  if (array_.dtype() != type) {
    throw nb::type_error(
        fmt::format("{}: it holds {}, but must hold {}", name_, name_of(array_.dtype()), name_of(type)).c_str());
  }
  if (is_dense && !is_contiguous()) fail("it must be contiguous, in C's order");
  Strided<std::byte> all{static_cast<std::byte*>(const_cast<void*>(array_.data())), size()};
  if (array_.ndim() == 0 || size() == 0) return all;
  all.columns = array_.shape(array_.ndim() - 1);
  all.column_stride = array_.stride(array_.ndim() - 1);
  for (std::size_t axis = array_.ndim() - 1; axis-- > 0; all.rows *= array_.shape(axis)) {
    if (array_.shape(axis) == 1) continue;
    if (all.rows == 1) all.row_stride = array_.stride(axis);
    if (array_.stride(axis) != all.row_stride * static_cast<std::ptrdiff_t>(all.rows))
      fail("its rows are not evenly spaced; give a contiguous array");
  }
  return all;
}

Array<std::uint8_t> Borrowed::bytes() const {
  if (is_on_gpu_ || !is_contiguous()) throw std::logic_error(name_ + " is not contiguous on the host");
  return {owner(), static_cast<std::uint8_t*>(const_cast<void*>(array_.data())), array_.nbytes()};
}

bool is_on_gpu(nb::handle value) { return !is_numpy(value) && nb::cast<bool>(helper("is_on_gpu")(value)); }

bool serves_tasks(const Engine& engine, std::span<const std::byte> memory) {
  if (engine.workers().cuda == 0 || memory.empty()) return true;
#ifdef EWALD_WITH_CUDA
  for (const std::byte* const end : {&memory.front(), &memory.back()}) {
    cudaPointerAttributes attributes{};
    if (cudaPointerGetAttributes(&attributes, end) != cudaSuccess) cudaGetLastError();
    if (attributes.type != cudaMemoryTypeHost) return false;
  }
#endif
  return true;
}

Array<std::uint8_t> for_tasks(Engine& engine, const Array<std::uint8_t>& bytes, bool always_copies) {
  if (!always_copies && serves_tasks(engine, std::as_bytes(bytes.span()))) return bytes;
  Array<std::uint8_t> copy = engine.array<std::uint8_t>(bytes.size());
  std::ranges::copy(bytes, copy.begin());
  return copy;
}

nb::object numpy_view(std::shared_ptr<const void> owner, const void* data, nb::dlpack::dtype type, const Shape& shape,
                      const Shape& strides) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule capsule(new Owner(std::move(owner)), [](void* held) noexcept {
    if (!is_forked()) delete static_cast<Owner*>(held);
  });
  static double nothing = 0;  // NumPy takes a null pointer as a request for memory.
  const std::vector<std::size_t> extents(shape.begin(), shape.end());
  return nb::cast(nb::ndarray<nb::numpy>(data == nullptr ? &nothing : const_cast<void*>(data), extents.size(),
                                         extents.data(), capsule, strides.empty() ? nullptr : strides.data(), type));
}

void bind_arrays(nb::module_& module) { EWALD_DEFINE(module, pinned_bytes); }

}  // namespace ewald::python
