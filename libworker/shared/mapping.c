#include "shared/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/table.h"

enum {
    LAYOUT_VERSION = 1 /* raise it when a field changes its meaning or place but no struct its size */
};

#define WHOLE_PAGES(size) (((size) + BOARD_PAGE - 1) / BOARD_PAGE * BOARD_PAGE)

static const size_t HEAD_SIZE = WHOLE_PAGES(sizeof(struct board_head));
static const size_t REGION_SIZE = WHOLE_PAGES(sizeof(struct board_region));

static uint64_t own_layout(void)
{
    const uint64_t sizes[] = {sizeof(struct board_head),        sizeof(struct board_region),
                              sizeof(struct herd_slot),         sizeof(struct herd_accept_shared),
                              sizeof(struct herd_pool_entry),   sizeof(struct herd_client_entry),
                              sizeof(struct herd_server_entry), sizeof(struct herd_accept_slot)};
    return hash_bytes(sizes, sizeof sizes, LAYOUT_VERSION);
}

off_t mapping_region_offset(uint32_t slot)
{
    return (off_t)HEAD_SIZE + (off_t)slot * (off_t)REGION_SIZE;
}

static void close_keeping_errno(int fd)
{
    int error = errno;
    close(fd);
    errno = error;
}

int mapping_create_file(void)
{
    int fd = memfd_create("pgherd-scoreboard", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -1;
    uint64_t layout = own_layout();
    /* Sealed, or a worker could shrink it and have SIGBUS kill the supervisor. */
    if (ftruncate(fd, mapping_region_offset(HERD_SLOTS)) == 0 &&
        pwrite(fd, &layout, sizeof layout, offsetof(struct board_head, layout)) == sizeof layout &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return fd;
    close_keeping_errno(fd);
    return -1;
}

static void *map_range(int fd, off_t offset, size_t size, int protection)
{
    void *start = mmap(NULL, size, protection, MAP_SHARED | MAP_NORESERVE, fd, offset);
    if (start == MAP_FAILED)
        return NULL;
    /* A core dump would allocate every page, and a huge page would cost 2 MB for one entry. */
    madvise(start, size, MADV_DONTDUMP);
    madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

static bool has_own_layout(int fd)
{
    struct stat status;
    uint64_t layout = 0;
    if (fstat(fd, &status) != 0)
        return false;
    if (status.st_size == mapping_region_offset(HERD_SLOTS) &&
        pread(fd, &layout, sizeof layout, offsetof(struct board_head, layout)) == sizeof layout &&
        layout == own_layout())
        return true;
    errno = EPROTO;
    return false;
}

bool mapping_open(struct board_mapping *mapping, int fd, int protection)
{
    *mapping = (struct board_mapping){.fd = fd, .protection = protection};
    if (has_own_layout(fd))
        mapping->head = map_range(fd, 0, HEAD_SIZE, PROT_READ | PROT_WRITE);
    if (mapping->head == NULL)
        close_keeping_errno(fd);
    return mapping->head != NULL;
}

void mapping_close(struct board_mapping *mapping)
{
    for (uint32_t slot = 0; slot < mapping->region_capacity; slot++)
        mapping_unmap_region(mapping->regions[slot]);
    free((void *)mapping->regions);
    munmap(mapping->head, HEAD_SIZE);
    close(mapping->fd);
}

struct board_region *mapping_map_region(const struct board_mapping *mapping, uint32_t slot, int protection)
{
    return map_range(mapping->fd, mapping_region_offset(slot), sizeof(struct board_region), protection);
}

void mapping_unmap_region(struct board_region *region)
{
    if (region != NULL)
        munmap(region, sizeof *region);
}

struct board_region *mapping_region(struct board_mapping *mapping, uint32_t slot)
{
    if (slot >= mapping->region_capacity) {
        size_t item = sizeof(struct board_region *);
        uint32_t capacity = slot * 2 + 16;
        mapping->regions = (struct board_region **)memory_resize((void *)mapping->regions, capacity * item);
        memset((void *)(mapping->regions + mapping->region_capacity), 0,
               (capacity - mapping->region_capacity) * item);
        mapping->region_capacity = capacity;
    }
    if (mapping->regions[slot] == NULL)
        mapping->regions[slot] = mapping_map_region(mapping, slot, mapping->protection);
    return mapping->regions[slot];
}

/* The region of a slot whose mark is above 0, or else NULL with a `count` of 0. */
static struct board_region *region_below(struct board_mapping *mapping, uint32_t slot, const uint32_t *mark,
                                         uint32_t limit, uint32_t *count)
{
    *count = mark_read(mark, limit);
    struct board_region *region = *count > 0 ? mapping_region(mapping, slot) : NULL;
    if (region == NULL)
        *count = 0;
    return region;
}

struct herd_pool_entry *mapping_pools(struct board_mapping *mapping, uint32_t slot, uint32_t *count)
{
    const uint32_t *mark = &mapping_slot(mapping, slot)->pools_used;
    struct board_region *region = region_below(mapping, slot, mark, HERD_SLOT_POOLS, count);
    return region != NULL ? region->pools : NULL;
}

struct herd_client_entry *mapping_clients(struct board_mapping *mapping, uint32_t slot, uint32_t *count)
{
    const uint32_t *mark = &mapping_slot(mapping, slot)->clients_used;
    struct board_region *region = region_below(mapping, slot, mark, HERD_SLOT_CLIENTS, count);
    return region != NULL ? region->clients : NULL;
}

struct herd_server_entry *mapping_servers(struct board_mapping *mapping, uint32_t slot, uint32_t *count)
{
    const uint32_t *mark = &mapping_slot(mapping, slot)->servers_used;
    struct board_region *region = region_below(mapping, slot, mark, HERD_SLOT_SERVERS, count);
    return region != NULL ? region->servers : NULL;
}

struct herd_application_entry *mapping_applications(struct board_mapping *mapping, uint32_t slot,
                                                    uint32_t *count)
{
    const uint32_t *mark = &mapping_slot(mapping, slot)->applications_used;
    struct board_region *region = region_below(mapping, slot, mark, HERD_SLOT_APPLICATIONS, count);
    return region != NULL ? region->applications : NULL;
}
