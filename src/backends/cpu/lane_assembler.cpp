#include "backends/cpu/lane_assembler.h"

#ifdef __x86_64__
#include <xbyak/xbyak.h>

#include <algorithm>
#include <array>
#include <string>

#include "runtime/environment.h"
#include "runtime/lru_cache.h"

namespace stoker::cpu {
namespace {

using Code = std::span<const LaneInstruction>;
using Xbyak::Xmm;

constexpr int kNone = -1;

bool is_call(const LaneInstruction& op) { return op.op >= LaneOp::Call; }
bool has_operand(const LaneInstruction& op) { return op.op < LaneOp::Negative; }
bool is_uniform_twin(LaneOp op) { return static_cast<int>(op) % 2 == 1; }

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

/// A run of instructions with no call, as a LaneLoop. A value is a group of registers.
class AssembledLoop : public Xbyak::CodeGenerator {
 public:
  /// `is_needed` tells for each instruction whether what it stores must reach memory.
  AssembledLoop(Code code, const std::vector<bool>& is_needed, std::span<const LaneRole> roles, bool is_wide)
      : CodeGenerator(512 + 256 * code.size(), Xbyak::DontSetProtectRWE),
        is_wide_(is_wide),
        group_size_(is_wide ? 4 : 2),
        vector_bytes_(is_wide ? 64 : 32),
        roles_(roles.begin(), roles.end()),
        held_((is_wide ? 32 - kSpecial : 16 - kSpecial) / group_size_ - 1, kNone) {
    vxorps(zero_, zero_, zero_);
    set(true_, 1);
    xor_(offset_, offset_);
    Xbyak::Label again;
    L(again);
    for (std::size_t i = 0; i < code.size(); ++i) {
      const Code rest = code.subspan(i + 1);
      code[i].op == LaneOp::Store ? store(code[i].out, is_needed[i], rest) : compute(code[i]);
      std::ranges::replace_if(
          held_, [&](int pointer) { return pointer != kNone && !is_read_in(rest, pointer); }, kNone);
    }
    add(offset_, group_size_ * vector_bytes_);
    add(ahead_, group_size_ * vector_bytes_);
    cmp(offset_, bytes_);
    jb(again, T_NEAR);
    vzeroupper();
    ret();
    setProtectModeRE();
  }

 private:
  static constexpr int kSpecial = 5;
  // Predicates of vcmpps. Only kUnordered and kNotEqual hold for NaN.
  static constexpr int kEqual = 0, kUnordered = 3, kNotEqual = 4, kLess = 17, kLessEqual = 18,
                       kGreaterEqual = 29, kGreater = 30;

  Xmm vector(int number) const {
    return is_wide_ ? Xmm(Xbyak::Operand::ZMM, number) : Xmm(Xbyak::Operand::YMM, number);
  }
  /// Group 0 is the accumulator.
  Xmm member(std::ptrdiff_t group, int i) const {
    return vector(kSpecial + static_cast<int>(group) * group_size_ + i);
  }
  Xbyak::Address at(const Xbyak::Reg64& base, int i) {
    return ptr[base + offset_ + std::size_t{1} * i * vector_bytes_];
  }

  void set(const Xmm& to, std::uint32_t bits) {
    mov(eax, bits);
    vmovd(Xmm(to.getIdx()), eax);
    vbroadcastss(to, Xmm(to.getIdx()));
  }

  void compare(const Xmm& x, const Xmm& y, int predicate) {
    is_wide_ ? vcmpps(k1, x, y, predicate) : vcmpps(mask_, x, y, predicate);
  }

  /// By the latest comparison.
  void choose(const Xmm& to, const Xmm& if_true, const Xmm& if_false) {
    is_wide_ ? vblendmps(to | k1, if_false, if_true) : vblendvps(to, if_false, if_true, mask_);
  }

  void point(const Xbyak::Reg64& base, int pointer) {
    mov(base, ptr[table_ + sizeof(void*) * pointer]);
    if (roles_[pointer] != LaneRole::Prefetched) return;
    roles_[pointer] = LaneRole::Other;
    for (int byte = 0; byte < group_size_ * vector_bytes_; byte += 64) prefetcht0(ptr[base + ahead_ + byte]);
  }

  /// Readies an operand. Returns what gives its `i`th vector, which may load it into `spare`.
  auto fetch(int pointer, bool is_uniform, const Xbyak::Reg64& base, const Xmm& spare) {
    const std::ptrdiff_t group = std::ranges::find(held_, pointer) - held_.begin();
    const bool is_held = group < std::ssize(held_);
    if (!is_held) point(base, pointer);
    if (is_uniform) vbroadcastss(spare, ptr[base]);
    return [=, this](int i) {
      if (!is_held && !is_uniform) vmovups(spare, at(base, i));
      return is_held ? member(group + 1, i) : spare;
    };
  }

  void store(int pointer, bool is_needed, Code rest) {
    std::ranges::replace(held_, pointer, kNone);
    const bool is_reread = is_read_in(rest, pointer);
    const auto free = is_reread ? std::ranges::find(held_, kNone) : held_.end();
    if (free != held_.end()) {
      *free = pointer;
      for (int i = 0; i < group_size_; ++i) vmovaps(member(free - held_.begin() + 1, i), member(0, i));
    }
    if (!is_needed && (free != held_.end() || !is_reread)) return;
    point(rax, pointer);
    for (int i = 0; i < group_size_; ++i) vmovups(at(rax, i), member(0, i));
  }

  void compute(const LaneInstruction& op) {
    if (has_operand(op)) {
      const bool is_uniform = is_uniform_twin(op.op);
      const auto y = fetch(op.a, is_uniform, rax, first_);
      const auto plain = static_cast<LaneOp>(static_cast<int>(op.op) - (is_uniform ? 1 : 0));
      for (int i = 0; i < group_size_; ++i) combine(plain, member(0, i), y(i));
    } else if (op.op == LaneOp::Select) {
      const auto if_true = fetch(op.a, op.a_is_uniform, rax, first_);
      const auto if_false = fetch(op.b, op.b_is_uniform, r8, second_);
      for (int i = 0; i < group_size_; ++i) {
        is_wide_ ? vpcmpeqd(k1, member(0, i), zero_) : vpcmpeqd(mask_, member(0, i), zero_);
        choose(member(0, i), if_false(i), if_true(i));
      }
    } else {
      if (op.op == LaneOp::Negative || op.op == LaneOp::Abs) set(first_, 0x80000000);
      for (int i = 0; i < group_size_; ++i) transform(op.op, member(0, i));
    }
  }

  void transform(LaneOp op, const Xmm& x) {
    switch (op) {
      case LaneOp::Negative: return vxorps(x, first_, x);
      case LaneOp::Abs: return vandnps(x, first_, x);
      case LaneOp::Square: return vmulps(x, x, x);
      case LaneOp::Sqrt: return vsqrtps(x, x);
      case LaneOp::IntToFloat: return vcvtdq2ps(x, x);
      default: return compare(x, zero_, kLessEqual), choose(x, zero_, x);
    }
  }

  void combine(LaneOp op, const Xmm& x, const Xmm& y) {
    const auto test = [&](int predicate) { compare(x, y, predicate), choose(x, true_, zero_); };
    const auto keep_if = [&](int predicate) {
      compare(x, y, predicate), choose(second_, x, y);
      compare(x, x, kUnordered), choose(x, x, second_);
    };
    switch (op) {
      case LaneOp::Add: return vaddps(x, x, y);
      case LaneOp::Subtract: return vsubps(x, x, y);
      case LaneOp::SubtractFrom: return vsubps(x, y, x);
      case LaneOp::Multiply: return vmulps(x, x, y);
      case LaneOp::Divide: return vdivps(x, x, y);
      case LaneOp::DivideInto: return vdivps(x, y, x);
      case LaneOp::Maximum: return keep_if(kGreater);
      case LaneOp::Minimum: return keep_if(kLess);
      case LaneOp::Equal: return test(kEqual);
      case LaneOp::NotEqual: return test(kNotEqual);
      case LaneOp::Less: return test(kLess);
      case LaneOp::LessEqual: return test(kLessEqual);
      case LaneOp::Greater: return test(kGreater);
      case LaneOp::GreaterEqual: return test(kGreaterEqual);
      default: return vmovaps(x, y);
    }
  }

  bool is_wide_;
  int group_size_, vector_bytes_;
  std::vector<LaneRole> roles_;
  std::vector<int> held_;  // the pointer whose value each group after the accumulator has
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
      const auto loop = loop_for(code.first(length), code.subspan(length), roles, target == "avx512");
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
