#include "accept/strategy.h"

#include <dlfcn.h>
#include <stddef.h>

#include "base/log.h"

/* A library stays loaded, so that switching back finds it even if its file has gone. */
static const struct pgherd_accept_strategy *load_plugin(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const struct pgherd_accept_strategy *plugin =
        library != NULL ? dlsym(library, "pgherd_accept_strategy") : NULL;
    if (plugin != NULL && plugin->version == PGHERD_ACCEPT_VERSION && plugin->wait != NULL)
        return plugin;
    LOG_ERROR("accept plugin %s cannot be used (%s); this worker accepts by \"exclusive\"", path,
              plugin == NULL ? dlerror() : "it was built for another version of pgherd/accept_plugin.h");
    return &strategy_exclusive;
}

const struct pgherd_accept_strategy *strategy_of(const struct herd_settings *settings)
{
    switch (settings->accept.strategy) {
    case HERD_ACCEPT_HERD:
        return &strategy_herd;
    case HERD_ACCEPT_SERIAL:
        return &strategy_serial;
    case HERD_ACCEPT_LIFO:
        return &strategy_lifo;
    case HERD_ACCEPT_REUSEPORT:
        return &strategy_reuseport;
    case HERD_ACCEPT_PLUGIN:
        return load_plugin(snapshot_text(settings, settings->accept.plugin_path));
    default:
        return &strategy_exclusive;
    }
}
