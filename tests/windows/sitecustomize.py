"""Goes into the Windows Python under Wine, to make up for what Wine 8 lacks. None of it concerns Headrace."""

import importlib.machinery
import sys

sys.modules["_wmi"] = None  # `platform` would ask it, and it calls a function that Wine does not have


class _MendTrio:
    """trio asks a socket for its SIO_BSP_HANDLE_SELECT, only to compare that with its base handle."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name != "trio._core._io_windows":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_mend(module):
            execute(module)
            ask, unknown = module._get_underlying_socket, module.WSAIoctls.SIO_BSP_HANDLE_SELECT
            base = module.WSAIoctls.SIO_BASE_HANDLE
            module._get_underlying_socket = lambda socket, which=base: ask(
                socket, which=base if which == unknown else which
            )

        spec.loader.exec_module = execute_and_mend
        return spec


sys.meta_path.insert(0, _MendTrio)
