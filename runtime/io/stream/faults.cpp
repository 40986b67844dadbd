#include "runtime/io/stream/faults.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ewald::io::stream {
namespace {

enum class Harm { none, possible, frames };

struct Description {
  std::string_view key, text;
  Harm harm;
};

/// In the order of Fault.
constexpr std::array<Description, fault_kinds> descriptions{{
    {"missing_frames", "missing frames", Harm::frames},
    {"repeated_frames", "repeated frames, which count once", Harm::none},
    {"reordered_frames", "reordered frames, which were put in their places", Harm::none},
    {"late_frames", "frames that came after they were given up, and were still taken", Harm::none},
    {"mismatched_frames", "frames that do not fit their series, and are left out", Harm::possible},
    {"missing_start", "missing start messages", Harm::possible},
    {"repeated_start", "repeated start messages", Harm::none},
    {"unusable_mask", "pixel masks that cannot be used", Harm::possible},
    {"missing_end", "missing end messages", Harm::none},
    {"sender_lost", "senders that were lost", Harm::possible},
    {"sender_silent", "senders that fell silent", Harm::possible},
    {"sender_reconnected", "senders that were lost and came back", Harm::none},
    {"sender_restarted", "series that started before this one had ended", Harm::possible},
    {"geometry_changed", "changes of geometry since the last series", Harm::none},
    {"malformed_messages", "malformed messages", Harm::possible},
    {"oversized_messages", "oversized messages", Harm::possible},
    {"stray_messages", "messages of no current series, which are left out", Harm::possible},
    {"unsaved_frames", "frames that could not be saved", Harm::frames},
    {"dropped_frames", "frames for which neither memory nor disk had room", Harm::frames},
}};

const Description& description_of(Fault fault) { return descriptions[static_cast<std::size_t>(fault)]; }

}  // namespace

std::string_view FaultCount::key() const { return description_of(fault).key; }

std::string FaultCount::text() const {
  return fmt::format("{}: {} ({}{})", description_of(fault).text, count, count > 1 ? "first: " : "", first);
}

bool FaultCount::loses_frames() const { return description_of(fault).harm == Harm::frames; }

bool FaultCount::is_harmless() const { return description_of(fault).harm == Harm::none; }

model::Verdict verdict_on(const std::vector<FaultCount>& faults) {
  model::Verdict verdict;
  for (const FaultCount& own : faults)
    verdict.findings.push_back({own.is_harmless() ? model::Grade::good : model::Grade::doubtful, own.text()});
  return verdict;
}

void FaultLog::add(Fault fault, const std::string& detail, std::size_t count) {
  const std::scoped_lock lock(mutex_);
  FaultCount& own = counts_[static_cast<std::size_t>(fault)];
  if (own.count > 0) {
    own.count += count;
    return;
  }
  own = {fault, count, detail};
  if (warn_) warn_(own);
}

void FaultLog::take_back(Fault fault) {
  const std::scoped_lock lock(mutex_);
  --counts_[static_cast<std::size_t>(fault)].count;
}

std::vector<FaultCount> FaultLog::counts() const {
  const std::scoped_lock lock(mutex_);
  std::vector<FaultCount> happened;
  std::ranges::copy_if(counts_, std::back_inserter(happened), [](const FaultCount& own) { return own.count > 0; });
  return happened;
}

}  // namespace ewald::io::stream
