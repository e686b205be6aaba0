// Connectionist temporal classification (Graves et al., 2006). `logits` are [batch, time, classes], of
// which each sequence uses its first `lengths`. Class `blank` stands for no label.
#pragma once

#include "stoker/array.h"

namespace stoker::ctc {

/// The negative log-probability of each row of `labels`, cut to its `label_lengths`. For a row that no
/// path gives it is about 100,000 or more, and finite.
Array loss(const Array& logits, const Array& lengths, const Array& labels, const Array& label_lengths,
           std::int64_t blank = 0);

struct Decoded {
  Array paths;   ///< int32 [paths, batch, time], filled up with -1
  Array scores;  ///< [batch, paths]
};

/// The likeliest class at each time. The score is minus the sum of their logits.
Decoded decode_greedily(const Array& logits, const Array& lengths, bool merges_repeats = true,
                        std::int64_t blank = 0);

/// The likeliest `paths` labellings among `width` that are kept. The scores are log-probabilities.
Decoded decode_by_beam(const Array& logits, const Array& lengths, std::int64_t width, std::int64_t paths,
                       std::int64_t blank = 0);

}  // namespace stoker::ctc
