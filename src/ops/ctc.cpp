#include "stoker/ctc.h"

#include <cmath>

#include "ops/arguments.h"
#include "stoker/control.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"
#include "stoker/nn.h"
#include "stoker/reductions.h"
#include "stoker/shaping.h"

namespace stoker::ctc {
namespace {

using detail::count_along;
using detail::slice_axis;

/// Whether each sequence is still running: [time, batch, 1].
Array running(std::string_view op, const Array& logits, const Array& lengths, std::int64_t blank) {
  if (logits.ndim() != 3 || lengths.size() != logits.shape()[0] || blank < -logits.shape()[2] ||
      blank >= logits.shape()[2]) {
    throw ValueError(text(op,
                          ": needs logits of [batch, time, classes], a length for each sequence and one of "
                          "the classes as the blank, but received shapes ",
                          logits.shape(), " and ", lengths.shape(), " and blank ", blank));
  }
  return less(count_along(0, 3, logits.shape()[1]), reshape(lengths, {lengths.size(), 1}));
}

std::int64_t from_front(std::int64_t blank, const Array& logits) {
  return blank < 0 ? blank + logits.shape()[2] : blank;
}

/// As int32. The run fails unless 0 <= x < end.
Array checked_below(const Array& x, std::int64_t end, std::string_view what) {
  return detail::apply([&](ir::Value v) { return ir::check_index(v, 0, end, text("ctc_loss: ", what)); }, x);
}

/// Moves the rows of a matrix `places` to the right.
Array shifted(const Array& rows, std::int64_t places, double fill) {
  return slice_axis(pad(rows, {{0, 0}, {places, 0}}, fill), 1, 0, rows.shape()[1]);
}

/// The labellings that a search keeps. All are [batch, width], and `paths` has an axis of time too.
struct Beams {
  Array paths, length, last;
  Array ends_in_blank, ends_in_label;  // log-probabilities

  static Beams of(const Arrays& all) { return {all[0], all[1], all[2], all[3], all[4]}; }
  Arrays all() const { return {paths, length, last, ends_in_blank, ends_in_label}; }
  Array total() const { return logaddexp(ends_in_blank, ends_in_label); }

  /// [batch, child, parent]: whether the child is the parent and one more label.
  Array parentage() const {
    const Array times = count_along(2, 3, paths.shape()[2]);
    const Array stems = where(equal(times, expand_dims(length - 1, {2})), -1, paths);
    const Array is_alive = isfinite(total());
    return logical_and(
        stoker::all(equal(expand_dims(stems, {2}), expand_dims(paths, {1})), Axes{3}),
        logical_and(expand_dims(logical_and(is_alive, greater(length, 0)), {2}), expand_dims(is_alive, {1})));
  }

  /// After a step with the log-probabilities `now`, of [batch, classes].
  Beams advanced(const Array& now, std::int64_t blank) const {
    const std::int64_t batch = now.shape()[0];
    const std::int64_t classes = now.shape()[1];
    const std::int64_t width = length.shape()[1];
    const Array labels = count_along(2, 3, classes);
    const Array repeats_last = equal(labels, expand_dims(last, {2}));
    Array grown = where(repeats_last, expand_dims(ends_in_blank, {2}), expand_dims(total(), {2})) +
                  expand_dims(now, {1});
    grown = where(equal(labels, blank), -INFINITY, grown);

    // A beam that grows into another is merged with it.
    const Array is_parent = parentage();
    const Array has_parent = any(is_parent, Axes{2});
    const Array from_parent = argmax(is_parent, 2) * classes + relu(last);
    grown = reshape(grown, {batch, width * classes});
    const Array stays_in_label =
        logaddexp(ends_in_label + take_along_axis(now, relu(last), 1),
                  where(has_parent, take_along_axis(grown, from_parent, 1), -INFINITY));
    const Array is_merged =
        any(logical_and(expand_dims(is_parent, {3}), expand_dims(repeats_last, {2})), Axes{1});
    grown = where(reshape(is_merged, grown.shape()), -INFINITY, grown);

    const Array in_blank =
        pad(total() + slice_axis(now, 1, blank, 1), {{0, 0}, {0, width * classes}}, -INFINITY);
    const Array in_label = concatenate({stays_in_label, grown}, 1);
    const Array best = top_k(logaddexp(in_blank, in_label), width).second;
    const Array grows = greater_equal(best, width);
    const Array source = where(grows, floor_divide(best - width, classes), best);
    const Array label = where(grows, mod(best - width, classes), take_along_axis(last, source, 1));
    const Array new_length = take_along_axis(length, source, 1) + grows;
    const Array is_end = equal(count_along(2, 3, paths.shape()[2]), expand_dims(new_length - 1, {2}));
    return {where(is_end, expand_dims(label, {2}), take_along_axis(paths, expand_dims(source, {2}), 1)),
            new_length, label, take_along_axis(in_blank, best, 1), take_along_axis(in_label, best, 1)};
  }
};

}  // namespace

Array loss(const Array& logits, const Array& lengths, const Array& labels, const Array& label_lengths,
           std::int64_t blank) {
  // Finite, so that one impossible label does not end the training.
  constexpr double kImpossible = 1e5;
  const DeviceScope scope = detail::beside(logits);
  const Array is_running = running("ctc_loss", logits, lengths, blank);
  const std::int64_t batch = logits.shape()[0];
  if (labels.ndim() != 2 || labels.shape()[0] != batch || label_lengths.size() != batch)
    throw ValueError(text("ctc_loss: labels of shape ", labels.shape(), " with lengths of shape ",
                          label_lengths.shape(), " do not suit a batch of ", batch));
  blank = from_front(blank, logits);

  // The states are the labels, with a blank around each.
  const std::int64_t most = labels.shape()[1];
  const Array used = reshape(checked_below(label_lengths, most + 1, "label length"), {batch, 1});
  const Array padded =
      checked_below(where(less(count_along(1, 2, most), used), astype(labels, DType::Int32), blank),
                    logits.shape()[2], "label");
  const Array states =
      pad(reshape(pad(expand_dims(padded, {2}), {{0, 0}, {0, 0}, {1, 0}}, blank), {batch, 2 * most}),
          {{0, 0}, {0, 1}}, blank);
  const Array repeats = equal(states, shifted(states, 2, static_cast<double>(blank)));
  const Array frames = swapaxes(is_running, 0, 1);
  const Array scores = log_softmax(where(frames, detail::widened(logits), 0));

  // A repeated label needs a frame for the blank before it. Only labels that do not fit may break the rules.
  const Array places = count_along(1, 2, 2 * most + 1);
  const Array needs_blank = logical_and(repeats, logical_and(bitwise_and(places, 1), less(places, 2 * used)));
  const Array fits = less_equal(used + sum(needs_blank, Axes{1}, true), sum(frames, Axes{1}));
  const Array never = astype(where(fits, -INFINITY, -kImpossible), scores.dtype());
  const Array emitted = take_along_axis(scores, expand_dims(states, {1}), 2);

  const auto from_before = [&](const Array& alpha, std::int64_t back) {
    return where(less(places, back), never, shifted(alpha, back, 0));
  };
  const auto step = [&](const Arrays& before, const Arrays& now) {
    const Array& alpha = before[0];
    const Array reached = logaddexp(logaddexp(alpha, from_before(alpha, 1)),
                                    where(repeats, alpha + never, from_before(alpha, 2)));
    return ScanResult{{where(now[1], reached + now[0], alpha)}};
  };
  const Array alpha = scan(step, {where(places, never, 0)}, {swapaxes(emitted, 0, 1), is_running}).carry[0];
  const Array found =
      -squeeze(take_along_axis(logaddexp(alpha, from_before(alpha, 1)), 2 * used, 1), Axes{1});
  // Rounding may lift a certain label's probability over 1. Its gradient is still good.
  return where(isinf(found), kImpossible, found + stop_gradient(relu(-found)));
}

Decoded decode_greedily(const Array& logits, const Array& lengths, bool merges_repeats, std::int64_t blank) {
  const DeviceScope scope = detail::beside(logits);
  const Array is_running = transpose(squeeze(running("ctc_decode", logits, lengths, blank), Axes{2}));
  const Array best = argmax(logits, 2);
  Array is_kept = logical_and(is_running, not_equal(best, from_front(blank, logits)));
  if (merges_repeats) is_kept = logical_and(is_kept, not_equal(best, shifted(best, 1, -1)));
  return {expand_dims(take_along_axis(where(is_kept, best, -1), argsort(logical_not(is_kept)), 1), {0}),
          -sum(where(is_running, max(detail::widened(logits), Axes{2}), 0), Axes{1}, true)};
}

Decoded decode_by_beam(const Array& logits, const Array& lengths, std::int64_t width, std::int64_t paths,
                       std::int64_t blank) {
  const DeviceScope scope = detail::beside(logits);
  const Array is_running = running("ctc_decode", logits, lengths, blank);
  if (paths < 1 || paths > width)
    throw ValueError(text("ctc_decode: cannot take ", paths, " paths from a beam of width ", width));
  const Array scores = log_softmax(detail::widened(logits));
  const Shape shape{logits.shape()[0], width};
  const Array never = full(shape, -INFINITY, scores.dtype());
  const Beams start{full(joined(shape, {logits.shape()[1]}), -1), full(shape, 0), full(shape, -1),
                    where(count_along(1, 2, width), never, 0), never};
  const auto step = [&](const Arrays& before, const Arrays& now) {
    Arrays after = Beams::of(before).advanced(now[0], from_front(blank, logits)).all();
    for (std::size_t i = 0; i < after.size(); ++i)
      after[i] = where(i == 0 ? expand_dims(now[1], {2}) : now[1], after[i], before[i]);
    return ScanResult{after};
  };
  const Beams end = Beams::of(scan(step, start.all(), {swapaxes(scores, 0, 1), is_running}).carry);
  return {swapaxes(slice_axis(end.paths, 1, 0, paths), 0, 1), slice_axis(end.total(), 1, 0, paths)};
}

}  // namespace stoker::ctc
