"""Runs the steps of a model: unrolls loops, enters blocks and groups, and adds each layer to the graph."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import repeat
from typing import assert_never

from cnnspec.checker import budgets
from cnnspec.checker.arguments import block_signature, build_layer, match_arguments
from cnnspec.checker.arithmetic import whole
from cnnspec.checker.assertions import assert_condition, assert_shape
from cnnspec.checker.context import Context, Trace
from cnnspec.checker.expressions import condition, earlier_outputs, evaluate, evaluate_arguments
from cnnspec.checker.findings import Use
from cnnspec.checker.graph import Origin
from cnnspec.checker.limits import LAYER_COST, SCOPE_COST, Abandon
from cnnspec.checker.lookup import find_callee
from cnnspec.checker.model_input import declare_input
from cnnspec.checker.naming import Named, Namespace, opens_group
from cnnspec.checker.values import UNKNOWN, Block, Callee, Given, Items, Output, Tainted, Unknown, Value, describe
from cnnspec.diagnostics import Mistake, Span
from cnnspec.ir import INPUT, Scope
from cnnspec.ir.layers import AnyLayer, Dropout, Merge
from cnnspec.ir.layers.sliding import KernelTooLarge
from cnnspec.ir.network import Setting
from cnnspec.syntax import tree
from cnnspec.syntax.limits import MOST_DEPTH, too_deep


class Steps:
    """Runs steps in one scope. `context.current` is the output that the next step takes."""

    def __init__(self, context: Context, names: Namespace) -> None:
        self.context = context
        self.run = context.run
        self.names = names
        self.limits: list[budgets.Limit] = []
        self._last_path = ""
        self._last_layer: type[AnyLayer] | None = None

    @property
    def current(self) -> Output:
        return self.context.current or Output(INPUT)

    def scope(self, body: tree.Body) -> None:
        """Runs the whole scope, then holds it against its budgets."""
        graph, outer = self.run.graph, self.context.names
        first, gaps = len(graph.nodes), graph.gaps
        self.context.names = self.names
        self.body(body)
        self.context.names = outer
        if self.limits and graph.gaps == gaps:
            ends = self.run.outputs if self.run.outputs and not self.names.depth else [self.current]
            budgets.enforce(self.limits, self.names.path, graph.nodes[first:], ends, self.context)

    def body(self, body: tree.Body) -> None:
        constants = self.context.constants
        visible = len(constants)
        exposed: list[tuple[str, int]] = []  # labels that a norm or activation on the same line would make ambiguous
        for index, step in enumerate(body.steps):
            self._last_layer = None
            self.step(step)
            if exposed and self._continues_line(body.steps[index - 1], step):
                for path, start in exposed[-8:]:
                    self.names.finished[path] = Named(self.names.finished[path].output, body.steps[start : index + 1])
            elif exposed:
                exposed = []
            if step.label and isinstance(step.action, tree.Call | tree.Branches):
                exposed += [(self._last_path, index)] if self._last_path in self.names.finished else []
        while len(constants) > visible:
            constants.popitem()

    def _continues_line(self, previous: tree.Step, step: tree.Step) -> bool:
        layer = self._last_layer
        if layer is None or layer is Dropout or layer.family not in ("normalization", "activation"):
            return False
        return (
            isinstance(step.action, tree.Call)
            and "\n" not in step.span.source.text[previous.span.end : step.span.start]
        )

    def step(self, step: tree.Step) -> None:
        context, nodes = self.context, self.run.graph.nodes
        self.run.allowance.spend(2, step.span)
        first = len(nodes)
        if context.attempt(step.action.span, self._act, step) is UNKNOWN:
            self.names.give_up()
            context.current = self.run.graph.gap(INPUT)
        if len(nodes) > first:
            self.run.trace.append(Trace(step.span, self.current.shape, range(first, len(nodes))))
        if step.expected is not None:
            self._expect(step.expected, step)

    def _expect(self, expected: tree.Expression, step: tree.Step) -> None:
        before = self.current
        after = self.context.attempt(expected.span, assert_shape, expected, step, before, self.context)
        if isinstance(after, Unknown):
            self.context.current = self.run.graph.gap(before.name)
        elif after is not before:
            self.context.current = after
            if step.label and self._last_path in self.names.finished:
                self.names.finished[self._last_path] = Named(after)

    def _act(self, step: tree.Step) -> None:
        context, action = self.context, step.action
        match action:
            case tree.Call():
                self._call(step.label, action)
            case tree.If():
                if chosen := action.body if condition(action.condition, context) else action.otherwise:
                    self.body(chosen)
            case tree.Let():
                define(action.name, context.attempt(action.span, evaluate, action.value, context), context)
            case tree.Branches():
                self._branches(step.label, action)
            case tree.Body():
                self._enter(self._claim(step.label, "group", action.span), action, context)
            case tree.Repeat() | tree.For() if opens_group(step):
                group = tree.Body(action.span, (tree.Step(action.span, None, action, None),))
                self._enter(self._claim(step.label, "group", action.span), group, context)
            case tree.Repeat():
                self._repeat(action)
            case tree.For():
                self._for(action)
            case tree.Budget():
                if not isinstance(limit := context.attempt(action.span, budgets.read_limit, action, context), Unknown):
                    self.limits.append(limit)
            case tree.Assert():
                context.attempt(action.condition.span, assert_condition, action, context)
            case tree.Invalid():
                raise Tainted
            case _:
                assert_never(action)

    def _claim(self, label: tree.Name | None, kind: str, span: Span) -> str:
        path, clash = self.names.claim(label, kind, span)
        self.run.allowance.operations -= len(path) // 16
        if clash:
            self.context.report(clash, span)
        return path

    def _finish(self, path: str, output: Output) -> None:
        self.context.current = output
        self.names.finished[path] = Named(output)
        self._last_path = path

    def _callee(self, call: tree.Call) -> Callee:
        name = call.name
        if isinstance(constant := self.context.constant(name.text), Unknown):
            raise Tainted
        if callee := find_callee(name.text, self.context):
            return callee
        if self.context.module.incomplete:
            raise Tainted
        from cnnspec.checker.advice import not_a_step, unknown_step

        if constant is not None or self.names.find(name.text):
            raise not_a_step(name, constant)
        raise unknown_step(call, self.context.module.blocks)

    def _call(self, label: tree.Name | None, call: tree.Call) -> None:
        context, word = self.context, call.name.text.lower()
        if word == "input":
            if context.current is None:
                context.current = declare_input(call, context)
                if label:
                    self._finish(self._claim(label, word, call.span), context.current)
        elif word == "from":
            context.current = self._outputs(call, "from(label)", 1, 1)[0]
        elif word == "output":
            self.run.outputs = self._outputs(call, "output(a, b)", 1)
        elif isinstance((callee := self._callee(call)).target, Block):
            self._use(label, call, callee.target, callee.arguments + evaluate_arguments(call, context))
        else:
            self._layer(self._claim(label, callee.word, call.span), call, callee.target, callee.arguments)

    def _outputs(self, call: tree.Call, form: str, least: int, most: int | None = None) -> list[Output]:
        """The earlier outputs that the arguments of a merge, `from` or `output` name."""
        if named := next((argument for argument in call.arguments if argument.name), None):
            way_out = f"write {form}" + ("; concat always joins channels" if "concat" in form else "")
            raise Mistake("unknown-option", f"{call.name.text} has no options", way_out, span=named.span)
        found = [self.context.attempt(a.span, earlier_outputs, a.value, self.context) for a in call.arguments]
        if any(isinstance(outputs, Unknown) for outputs in found):
            raise Tainted
        outputs = [output for some in found if not isinstance(some, Unknown) for output in some]
        if not least <= len(outputs) <= (most or len(outputs)):
            need = "one earlier output" if most else f"{'two' if least == 2 else 'one'} or more earlier outputs"
            code = "missing-argument" if len(outputs) < least else "extra-argument"
            raise Mistake(code, f"{call.name.text} takes {need}, not {len(outputs)}", f"write {form}")
        return outputs

    def _layer(self, path: str, call: tree.Call, kind: type[AnyLayer], earlier: tuple[Given, ...]) -> None:
        context = self.context
        layer: AnyLayer | Unknown
        if issubclass(kind, Merge):
            word = kind.model_fields["kind"].default
            form = f"{word}(in, skip), or branches: {word} {{ | ... | identity }}"
            if earlier:
                raise Mistake(
                    "extra-argument", f"{word} takes its inputs where it is a step", f"pass it as plain {word}"
                )
            inputs = context.attempt(call.span, self._outputs, call, form, 2)
            layer = context.attempt(call.span, build_layer, kind, (), call.span, context)
        else:
            inputs = [self.current]
            arguments = earlier + evaluate_arguments(call, context) if call.arguments else earlier
            layer = context.attempt(call.span, build_layer, kind, arguments, call.span, context)
        self._add(path, layer, inputs, call.span)
        self._last_layer = kind

    def _add(self, path: str, layer: AnyLayer | Unknown, inputs: list[Output] | Unknown, span: Span) -> None:
        graph = self.run.graph
        self.run.allowance.operations -= LAYER_COST
        if isinstance(layer, Unknown) or isinstance(inputs, Unknown):
            self._finish(path, graph.gap(path))
            return
        try:
            output = graph.add(path, self.names.path, layer, inputs, Origin(span, self.context.use))
        except Tainted:
            output = graph.gap(path, layer)
        except Mistake as mistake:
            from cnnspec.checker.explain import explain_misfit

            if isinstance(mistake, KernelTooLarge):
                self.run.cramped_axes.add(mistake.axis)
            self.context.report(explain_misfit(mistake, inputs, span), span)
            output = graph.gap(path, layer)
        self._finish(path, output)

    def _branches(self, label: tree.Name | None, action: tree.Branches) -> None:
        context, start, ends = self.context, self.current, []
        for branch in action.branches:
            context.current = start
            self.body(branch)
            ends.append(self.current)
        callee = self._callee(tree.Call(action.merge.span, action.merge, ()))
        if isinstance(callee.target, Block) or not issubclass(callee.target, Merge):
            way_out = "write add, concat or mul before the brace"
            raise Mistake("bad-branches", f"{callee.word} does not merge", way_out, span=action.merge.span)
        layer = build_layer(callee.target, callee.arguments, action.merge.span, context)
        self._add(self._claim(label, callee.word, action.merge.span), layer, ends, action.merge.span)

    def _use(self, label: tree.Name | None, call: tree.Call, block: Block, arguments: Sequence[Given]) -> None:
        definition, context = block.definition, self.context
        path = self._claim(label, definition.name.text, call.span)
        self.run.allowance.operations -= len(definition.parameters) * (1 + len(arguments) // 8)
        written = [given.written for given in arguments]
        names = match_arguments(block_signature(definition), written, call.span, context.report)
        if names is None:
            raise Tainted
        inner = Context(self.run, block.module, Use(call.span, definition.name.text, path, context.use))
        bind_parameters(
            definition, dict(zip(names, (given.value for given in arguments), strict=True)), inner, self.current
        )
        self._enter(path, definition.body, inner)

    def _enter(self, path: str, body: tree.Body, context: Context) -> None:
        """Runs a group, in this context, or a block's body, in a context of its own."""
        run, start = self.run, self.current
        use = None if context is self.context else context.use
        names = Namespace(path, body, self.names, is_group=use is None)
        if names.depth > MOST_DEPTH:
            mistake = too_deep("blocks and groups nest", "a block that uses itself needs an `if` that ends it")
            mistake.span = use.span if use else body.span
            raise Abandon(mistake)
        run.allowance.operations -= SCOPE_COST
        slot, first = len(run.scopes), len(run.graph.nodes)
        run.scopes.append(None)  # its place comes before the scopes inside it
        Steps(context, names).scope(body)
        end = context.current or start
        if len(run.graph.nodes) > first:
            run.scopes[slot] = Scope.model_construct(
                path=path,
                parent=self.names.path,
                block=use.block if use else None,
                arguments=_settings(context.constants) if use else (),
                input=start.name,
                output=end.name,
            )
        self._finish(path, end)

    def _repeat(self, loop: tree.Repeat) -> None:
        times = whole(evaluate(loop.times, self.context), "the number of passes")
        if times < 0:
            raise Mistake("wrong-type", f"cannot repeat {times} times", "use 0 or more", span=loop.times.span)
        self.run.allowance.take_passes(times, loop.times.span)
        self._loop(loop.body, (), repeat((), times))

    def _for(self, loop: tree.For) -> None:
        items = evaluate(loop.items, self.context)
        if not isinstance(items, Items):
            way_out = f"write range({describe(items)})" if type(items) is int else "write one as [64, 128]"
            raise Mistake("wrong-type", f"for needs a list, not {describe(items)}", way_out, span=loop.items.span)
        self.run.allowance.take_passes(len(items), loop.items.span)
        if len(loop.names) == 1:
            self._loop(loop.body, loop.names, zip(items))
            return
        rows = [item for item in items if isinstance(item, Items) and len(item) == len(loop.names)]
        if len(rows) < len(items):
            odd = next(item for item in items if not isinstance(item, Items) or len(item) != len(loop.names))
            message = f"cannot unpack {describe(odd)} into {len(loop.names)} names"
            raise Mistake("wrong-type", message, f"make each item a list of {len(loop.names)}", span=loop.items.span)
        self._loop(loop.body, loop.names, rows)

    def _loop(self, body: tree.Body, variables: Sequence[tree.Name], passes: Iterable[Sequence[Value]]) -> None:
        context, names = self.context, self.names
        in_block, in_scope, this_pass = context.passes, names.passes, names.this_pass
        visible = len(context.constants)
        if not all([define(variable, UNKNOWN, context) for variable in variables]):  # noqa: C419
            passes = ()
            names.give_up()
            context.current = self.run.graph.gap(INPUT)
        for index, values in enumerate(passes if body.steps else ()):
            for variable, value in zip(variables, values, strict=True):
                context.constants[variable.text] = value
            context.passes, names.passes, names.this_pass = (*in_block, index), (*in_scope, index), dict(this_pass)
            self.run.allowance.operations -= len(variables) + len(this_pass) // 16
            self.body(body)
        context.passes, names.passes, names.this_pass = in_block, in_scope, this_pass
        while len(context.constants) > visible:
            context.constants.popitem()


def define(name: tree.Name, value: Value | Unknown, context: Context) -> bool:
    if context.constant(name.text) is None:
        context.constants[name.text] = value
        return True
    way_out = "a constant keeps its value up to the closing brace; give this one another name"
    context.report(Mistake("duplicate-name", f"`{name.text}` is already defined", way_out), name.span)
    return False


def bind_parameters(
    definition: tree.Definition, given: dict[str, Value | Unknown], context: Context, start: Output | None
) -> None:
    """A default is evaluated in each use, and sees `in` and the parameters before it."""
    context.current = start
    for span, name, default in definition.parameters:
        if name.text in given or default is None:
            context.constants[name.text] = given.get(name.text, UNKNOWN)
        else:
            context.constants[name.text] = context.attempt(span, evaluate, default, context)


def _settings(parameters: dict[str, Value | Unknown]) -> tuple[tuple[str, Setting], ...]:
    settings: list[tuple[str, Setting]] = []
    for name, value in parameters.items():
        if isinstance(value, int | str):
            settings.append((name, value))
        elif isinstance(value, Fraction | Callee):
            settings.append((name, value.word if isinstance(value, Callee) else float(value)))
        elif isinstance(value, Items) and len(value) <= 16:
            sizes = tuple(item for item in value if type(item) is int)
            settings += [(name, sizes)] if len(sizes) == len(value) else []
    return tuple(settings)
