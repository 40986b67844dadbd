// The terms of all unique reflections, which stay on their device, and a sample of them for the host's fits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/bragg/scale/unique_reflections.hpp"

namespace ewald::bragg {

/// Some terms of some unique reflections. They are the same ones in every cycle.
struct TermSample {
  std::size_t reflections() const { return inv_d2.size(); }
  std::span<const Term> of(std::size_t reflection) const {
    return terms.span().subspan(starts[reflection], starts[reflection + 1] - starts[reflection]);
  }

  Array<Term> terms;
  std::vector<std::uint32_t> starts{0};
  std::vector<float> inv_d2;
};

/// How many GPUs share a merge: each gets enough observations to pay for its copy of the columns. 0 without GPUs.
std::size_t owners_for(const Engine& engine, std::size_t observations);

class SortedTerms {
 public:
  /// Consecutive unique reflections, which one task merges.
  struct Share {
    std::size_t owner;
    Range reflections;
    std::uint32_t first_rank;
    Buffer<const std::uint32_t> starts;
    Buffer<const float> inv_d2;
    Buffer<Term> terms;
  };

  /// Takes over the memory of `unique.terms`.
  SortedTerms(Engine& engine, UniqueReflections& unique);

  const Buffer<std::uint32_t>& ranks() const { return unique_.ranks; }
  std::span<const Share> shares() const { return shares_; }

  /// About so many terms of reflections that have several, or every term if there are no more.
  void choose_sample(std::size_t wanted);
  /// Holds what the terms were when an item with `fetch_sample` last ran.
  const TermSample& sample() const { return sample_; }

  /// `sums` may be empty.
  void merge(Item& item, MergeTerms::Params params, const Array<MergedSums>& sums) const;
  void fetch_sample(Item& item) const;

 private:
  Engine& engine_;
  const UniqueReflections& unique_;
  std::vector<Share> shares_;
  TermSample sample_;
  Array<std::uint32_t> sampled_ranks_;
};

}  // namespace ewald::bragg
