"""The `%%zoo` magic of IPython."""

import keyword

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments
from IPython.display import display

from nndsl.api import Network
from nndsl.errors import Source, ZooError
from nndsl.graph.modules import load_bundle
from nndsl.graph.spec import Spec, for_view
from nndsl.plugins.request import parameters, words


@magics_class
class ZooMagics(Magics):
    @magic_arguments()
    @argument("name", nargs="?", help="the variable to define (default: the network's own name)")
    @argument("--view", default="zoo", help="zoo (default), layers, cell or unrolled")
    @argument("--theme", default="zoo", help="zoo (default), dark, colorblind or print")
    @argument("--legend", action="store_true", help="explain the cells and edges in use")
    @argument("--cell", metavar="NAME", help="the cell to show in the cell view")
    @argument("--network", metavar="NAME", help="use this network of the text, not its last")
    @argument("-D", dest="params", action="append", default=[], metavar="NAME=VALUE", help="set a parameter")
    @cell_magic
    def zoo(self, line: str, text: str) -> None:
        """Defines the network that is written below, and shows its picture."""
        try:
            options = self.zoo.parser.parse_args(words(line))
            if options.name and (not options.name.isidentifier() or keyword.iskeyword(options.name)):
                raise ZooError(f"`{options.name}` cannot be the name of a variable")
            source = Source("<cell>", "\n" + text)  # the magic itself is on line 1
            spec = Spec(*load_bundle(source, None), options.network, parameters(", ".join(options.params)))
            network = Network(for_view(spec, options.view, options.cell))
            svg = network.draw(view=options.view, theme=options.theme, legend=options.legend, cell=options.cell)
        except ZooError as error:
            raise UsageError(str(error)) from None  # fails the cell, with no traceback
        assert self.shell
        if network.spec is spec:  # cells alone are drawn, but define nothing
            self.shell.user_ns[options.name or network.name] = network
        display({"image/svg+xml": svg, "text/plain": repr(network)}, raw=True)
