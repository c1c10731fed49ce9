#include <gtest/gtest.h>
#include <nccl.h>

#include <cstring>
#include <type_traits>

#include "agent/comm_identity.h"

namespace ncclwatch::agent {
namespace {

static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId) && kInProgress == ncclInProgress &&
              kInvalidUsage == ncclInvalidUsage && kInvalidArgument == ncclInvalidArgument &&
              kNoColor == NCCL_SPLIT_NOCOLOR && kShrinkAborts == NCCL_SHRINK_ABORT);

UniqueId even_bytes() {
  UniqueId id{};
  for (std::size_t index = 0; index < id.bytes.size(); ++index)
    id.bytes[index] = static_cast<char>(2 * index);
  return id;
}

// The expected values come from running NCCL's own hash functions.
TEST(CommIdentity, ReproducesNcclsHash) {
  const CommIdentity world = identity_from_id(even_bytes(), 22809);
  EXPECT_EQ(world.nccl_hash, 0x84c0facd7dd489f1);
  EXPECT_EQ(split_identity(world, 1, 7, 22809).nccl_hash, 0x8cf062e5631aaff6);
  EXPECT_EQ(identity_from_id(even_bytes(), 22105).nccl_hash,
            std::is_signed_v<char> ? 0x5cf0706740e9bd05 : 0xc05692bcb9b6b105);
}

TEST(CommIdentity, TellsApartWhatNcclsHashDoesNot) {
  const CommIdentity world = identity_from_id(even_bytes(), 21805);
  const CommIdentity first = split_identity(world, 1, 7, 21805);
  const CommIdentity second = split_identity(world, 2, 7, 21805);
  EXPECT_EQ(first.nccl_hash, second.nccl_hash);
  EXPECT_NE(first.id, second.id);
  EXPECT_NE(split_identity(world, 1, 7, 22403).nccl_hash, split_identity(world, 2, 7, 22403).nccl_hash);
  EXPECT_NE(shrunk_identity(world, std::array{1, 4}).id, shrunk_identity(world, std::array{2, 3}).id);
  EXPECT_EQ(shrunk_identity(world, std::array{1, 4}).id, shrunk_identity(world, std::array{4, 1}).id);
}

TEST(CommIdentity, AGrowsMembersAgreeWithAndWithoutItsId) {
  const CommIdentity world = identity_from_id(even_bytes(), 22907);
  const CommIdentity of_member = grown_identity(world, 1, 6);
  UniqueId id{};
  std::memcpy(id.bytes.data(), &of_member.magic, sizeof of_member.magic);
  EXPECT_EQ(grown_identity(id, 6).id, of_member.id);
  EXPECT_NE(grown_identity(world, 2, 6).id, of_member.id);
}

}  // namespace
}  // namespace ncclwatch::agent
