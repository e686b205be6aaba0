#include "backends/cpu/lane_assembler.h"

#ifdef __x86_64__
#include <xbyak/xbyak.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "runtime/environment.h"
#include "runtime/lru_cache.h"

namespace stoker::cpu {
namespace {

using Code = std::span<const LaneInstruction>;
using Xbyak::Xmm;

bool is_call(const LaneInstruction& op) { return op.op >= LaneOp::Call; }
bool has_operand(const LaneInstruction& op) { return op.op < LaneOp::Negative; }
bool is_uniform_variant(LaneOp op) { return static_cast<int>(op) % 2 == 1; }

/// Whether `code` reads `pointer` before it writes it.
bool is_read_in(Code code, std::uint16_t pointer) {
  for (const LaneInstruction& op : code) {
    const bool reads_more = op.op == LaneOp::Select || is_call(op);
    if (((has_operand(op) || reads_more) && op.a == pointer) ||
        (reads_more && (op.b == pointer || op.c == pointer)))
      return true;
    if ((op.op == LaneOp::Store || is_call(op)) && op.out == pointer) return false;
  }
  return false;
}

/// A run of instructions with no call, as a LaneLoop. A value is a group of registers, and is never copied:
/// a group that a later instruction reads stays as it is, and the accumulator moves on to another.
class AssembledLoop : public Xbyak::CodeGenerator {
 public:
  /// `is_needed` tells for each instruction whether what it stores must reach memory.
  AssembledLoop(Code code, const std::vector<bool>& is_needed, std::span<const LaneRole> roles, bool is_wide)
      : CodeGenerator(512 + 256 * code.size(), Xbyak::DontSetProtectRWE),
        is_wide_(is_wide),
        group_size_(is_wide ? 4 : 2),
        groups_(((is_wide ? 32 : 16) - kSpecial) / group_size_),
        vector_bytes_(is_wide ? 64 : 32),
        roles_(roles.begin(), roles.end()) {
    // The start is written last, when it is known which pointers stay in registers.
    Xbyak::Label start;
    Xbyak::Label again;
    jmp(start, T_NEAR);
    align(32);
    L(again);
    for (std::size_t i = 0; i < code.size(); ++i) {
      const Code rest = code.subspan(i + 1);
      code[i].op == LaneOp::Store ? store(code[i].out, is_needed[i], rest) : compute(code[i]);
      std::erase_if(held_, [&](const auto& entry) { return !is_read_in(rest, entry.first); });
    }
    add(offset_, group_size_ * vector_bytes_);
    add(ahead_, group_size_ * vector_bytes_);
    cmp(offset_, bytes_);
    jb(again, T_NEAR);
    for (std::size_t i = resident_.size(); i > kCallersHomes; --i) pop(homes_[i - 1]);
    vzeroupper();
    ret();

    L(start);
    for (std::size_t i = 0; i < resident_.size(); ++i) {
      if (i >= kCallersHomes) push(homes_[i]);
      mov(homes_[i], entry_of(resident_[i]));
    }
    vxorps(zero_, zero_, zero_);
    set(true_, 1);
    xor_(offset_, offset_);
    jmp(again, T_NEAR);
    setProtectModeRE();
  }

 private:
  static constexpr int kSpecial = 5;
  /// The first of `homes_` need no saving.
  static constexpr std::size_t kCallersHomes = 3;
  // Predicates of vcmpps. Only kUnordered and kNotEqual hold for NaN.
  static constexpr int kEqual = 0, kUnordered = 3, kNotEqual = 4, kLess = 17, kLessEqual = 18,
                       kGreaterEqual = 29, kGreater = 30;

  /// An operand: a group, or else memory from `base` on, or else one value for all in `spare`.
  struct Source {
    std::optional<int> group;
    std::optional<Xbyak::Reg64> base;
    Xmm spare;
  };

  Xmm vector(int number) const {
    return is_wide_ ? Xmm(Xbyak::Operand::ZMM, number) : Xmm(Xbyak::Operand::YMM, number);
  }
  Xmm member(int group, int i) const { return vector(kSpecial + group * group_size_ + i); }
  Xbyak::Address at(const Xbyak::Reg64& base, int i) {
    return ptr[base + offset_ + std::size_t{1} * i * vector_bytes_];
  }
  Xbyak::Address entry_of(int pointer) { return ptr[table_ + sizeof(void*) * pointer]; }

  /// A group other than `besides` that holds nothing.
  std::optional<int> free_group(std::optional<int> besides = {}) const {
    for (int group = 0; group < groups_; ++group) {
      if (group != besides && std::ranges::count(held_, group, &decltype(held_)::value_type::second) == 0)
        return group;
    }
    return std::nullopt;
  }

  void set(const Xmm& to, std::uint32_t bits) {
    mov(eax, bits);
    vmovd(Xmm(to.getIdx()), eax);
    vbroadcastss(to, Xmm(to.getIdx()));
  }

  void compare(const Xmm& x, const Xbyak::Operand& y, int predicate) {
    is_wide_ ? vcmpps(k1, x, y, predicate) : vcmpps(mask_, x, y, predicate);
  }

  /// By the latest comparison.
  void choose(const Xmm& to, const Xmm& if_true, const Xmm& if_false) {
    is_wide_ ? vblendmps(to | k1, if_false, if_true) : vblendvps(to, if_false, if_true, mask_);
  }

  /// The register that has `pointer`: its own while there are some left, and then `spare`.
  Xbyak::Reg64 point(int pointer, const Xbyak::Reg64& spare) {
    const std::size_t home = std::ranges::find(resident_, pointer) - resident_.begin();
    if (home == resident_.size() && home < homes_.size()) resident_.push_back(pointer);
    if (home == homes_.size()) mov(spare, entry_of(pointer));
    const Xbyak::Reg64 base = home < homes_.size() ? homes_[home] : spare;
    if (std::exchange(roles_[pointer], LaneRole::Other) == LaneRole::Prefetched) {
      for (int byte = 0; byte < group_size_ * vector_bytes_; byte += 64)
        prefetcht0(ptr[base + ahead_ + byte]);
    }
    return base;
  }

  Source fetch(int pointer, bool is_uniform, const Xbyak::Reg64& spare_base, const Xmm& spare) {
    if (const auto found = held_.find(pointer); found != held_.end()) return {found->second, {}, spare};
    const Xbyak::Reg64 base = point(pointer, spare_base);
    if (!is_uniform) return {{}, base, spare};
    vbroadcastss(spare, ptr[base]);
    return {{}, {}, spare};
  }

  Xmm in_register(const Source& source, int i) {
    if (source.base) vmovups(source.spare, at(*source.base, i));
    return source.group ? member(*source.group, i) : source.spare;
  }

  void store(int pointer, bool is_needed, Code rest) {
    held_.erase(pointer);
    const bool is_reread = is_read_in(rest, pointer);
    // One group always stays free, for the next result.
    const bool holds = is_reread && free_group(accumulator_).has_value();
    if (holds) held_[pointer] = accumulator_;
    if (!is_needed && (holds || !is_reread)) return;
    const Xbyak::Reg64 base = point(pointer, rax);
    for (int i = 0; i < group_size_; ++i) vmovups(at(base, i), member(accumulator_, i));
  }

  void compute(const LaneInstruction& op) {
    const int from = std::exchange(accumulator_, free_group().value_or(accumulator_));
    if (has_operand(op)) {
      const bool is_uniform = is_uniform_variant(op.op);
      const Source y = fetch(op.a, is_uniform, rax, first_);
      const auto plain = static_cast<LaneOp>(static_cast<int>(op.op) - (is_uniform ? 1 : 0));
      if (plain == LaneOp::Load && y.group) {
        accumulator_ = *y.group;
        return;
      }
      for (int i = 0; i < group_size_; ++i) combine(plain, member(accumulator_, i), member(from, i), y, i);
    } else if (op.op == LaneOp::Select) {
      const Source if_true = fetch(op.a, op.a_is_uniform, rax, first_);
      const Source if_false = fetch(op.b, op.b_is_uniform, r8, second_);
      for (int i = 0; i < group_size_; ++i) {
        is_wide_ ? vpcmpeqd(k1, member(from, i), zero_) : vpcmpeqd(mask_, member(from, i), zero_);
        choose(member(accumulator_, i), in_register(if_false, i), in_register(if_true, i));
      }
    } else {
      if (op.op == LaneOp::Negative || op.op == LaneOp::Abs) set(first_, 0x80000000);
      if (op.op == LaneOp::RoundToBfloat16 && !converts_bfloat16()) set(first_, 0x7FFF);
      for (int i = 0; i < group_size_; ++i) transform(op.op, member(accumulator_, i), member(from, i));
    }
  }

  void transform(LaneOp op, const Xmm& to, const Xmm& x) {
    switch (op) {
      case LaneOp::Negative: return vxorps(to, first_, x);
      case LaneOp::Abs: return vandnps(to, first_, x);
      case LaneOp::Square: return vmulps(to, x, x);
      case LaneOp::Sqrt: return vsqrtps(to, x);
      case LaneOp::IntToFloat: return vcvtdq2ps(to, x);
      case LaneOp::RoundToBfloat16: return round_to_bfloat16(to, x);
      default: return compare(x, zero_, kLessEqual), choose(to, zero_, x);
    }
  }

  bool converts_bfloat16() const { return is_wide_ && __builtin_cpu_supports("avx512bf16"); }

  void round_to_bfloat16(const Xmm& to, const Xmm& x) {
    if (converts_bfloat16()) {
      vcvtneps2bf16(Xbyak::Ymm(to.getIdx()), x);
      vpmovzxwd(to, Xbyak::Ymm(to.getIdx()));
    } else {
      vsubps(to, x, zero_);
      vpsrld(second_, to, 16), vandps(second_, second_, true_);
      vpaddd(second_, second_, first_), vpaddd(second_, second_, to);
      compare(to, to, kUnordered), choose(to, to, second_);
      vpsrld(to, to, 16);
    }
    vpslld(to, to, 16);
  }

  void combine(LaneOp op, const Xmm& to, const Xmm& x, const Source& source, int i) {
    const auto with_y = [&](const auto& emit) {
      source.base ? emit(at(*source.base, i)) : emit(in_register(source, i));
    };
    const auto test = [&](int predicate) {
      with_y([&](const auto& y) { compare(x, y, predicate); });
      choose(to, true_, zero_);
    };
    const auto keep_if = [&](int predicate) {
      const Xmm y = in_register(source, i);
      compare(x, y, predicate), choose(second_, x, y);
      compare(x, x, kUnordered), choose(to, x, second_);
    };
    switch (op) {
      case LaneOp::Add: return with_y([&](const auto& y) { vaddps(to, x, y); });
      case LaneOp::Subtract: return with_y([&](const auto& y) { vsubps(to, x, y); });
      case LaneOp::SubtractFrom: return vsubps(to, in_register(source, i), x);
      case LaneOp::Multiply: return with_y([&](const auto& y) { vmulps(to, x, y); });
      case LaneOp::Divide: return with_y([&](const auto& y) { vdivps(to, x, y); });
      case LaneOp::DivideInto: return vdivps(to, in_register(source, i), x);
      case LaneOp::Maximum: return keep_if(kGreater);
      case LaneOp::Minimum: return keep_if(kLess);
      case LaneOp::Equal: return test(kEqual);
      case LaneOp::NotEqual: return test(kNotEqual);
      case LaneOp::Less: return test(kLess);
      case LaneOp::LessEqual: return test(kLessEqual);
      case LaneOp::Greater: return test(kGreater);
      case LaneOp::GreaterEqual: return test(kGreaterEqual);
      default: return with_y([&](const auto& y) { vmovups(to, y); });
    }
  }

  bool is_wide_;
  int group_size_, groups_, vector_bytes_;
  std::vector<LaneRole> roles_;
  int accumulator_ = 0;        // its group
  std::map<int, int> held_;    // the group that has a pointer's value
  std::vector<int> resident_;  // the pointer in each of `homes_`
  const std::array<Xbyak::Reg64, 9> homes_{r9, r10, r11, rbx, rbp, r12, r13, r14, r15};
  const Xbyak::Reg64 table_ = rdi, bytes_ = rsi, ahead_ = rdx, offset_ = rcx;
  const Xmm zero_ = vector(0), true_ = vector(1), mask_ = vector(2), first_ = vector(3), second_ = vector(4);
};

/// Layers repeat, and so do their loops. Each takes at least a page.
std::shared_ptr<const AssembledLoop> loop_for(Code code, Code later, std::span<const LaneRole> roles,
                                              bool is_wide) {
  static auto* const loops = new LruCache<const AssembledLoop>(512);
  std::vector<bool> is_needed;
  std::string key(1, static_cast<char>(is_wide));
  for (const LaneInstruction& op : code) {
    is_needed.push_back(roles[op.out] != LaneRole::Temporary || is_read_in(later, op.out));
    for (const int part : std::array<int, 10>{
             static_cast<int>(op.op), op.a, op.b, op.out, op.a_is_uniform, op.b_is_uniform, is_needed.back(),
             static_cast<int>(roles[op.a]), static_cast<int>(roles[op.b]), static_cast<int>(roles[op.out])})
      key += {static_cast<char>(part), static_cast<char>(part >> 8)};
  }
  return loops->find_or_make(
      key, [&] { return std::make_shared<const AssembledLoop>(code, is_needed, roles, is_wide); });
}

}  // namespace

AssembledLanes assemble(Code code, std::span<const LaneRole> roles, std::string_view target) try {
  AssembledLanes assembled;
  if (!target.starts_with("avx")) return assembled;
  while (!code.empty()) {
    const std::size_t length = std::ranges::find_if(code, is_call) - code.begin();
    if (length == 0) {
      assembled.code.push_back(code[0]);
    } else {
      const auto loop =
          loop_for(code.first(length), code.subspan(length), roles, target.starts_with("avx512"));
      assembled.code.push_back({.op = LaneOp::Loop, .loop = loop->getCode<LaneLoop>()});
      assembled.owners.push_back(loop);
    }
    code = code.subspan(std::max<std::size_t>(length, 1));
  }
  return assembled;
} catch (const Xbyak::Error& error) {
  runtime::warn(
      std::string("This process may not make machine code (") + error.what() +
      "), so elementwise steps are interpreted, at down to half the speed. Allow it executable memory.");
  return {};
}

}  // namespace stoker::cpu
#else
stoker::cpu::AssembledLanes stoker::cpu::assemble(std::span<const LaneInstruction> /*code*/,
                                                  std::span<const LaneRole> /*roles*/,
                                                  std::string_view /*target*/) {
  return {};
}
#endif
