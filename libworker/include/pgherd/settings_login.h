/* The parts of a settings snapshot that say how clients log in to pgherd, and pgherd to servers. */
#pragma once
#include "pgherd/types.h"

struct herd_login_settings {
    uint64_t login_timeout_ns;
};

struct herd_user_login {
    herd_text secret;
};

struct herd_backend_login {
    herd_text host;
    uint64_t connect_timeout_ns;
};
