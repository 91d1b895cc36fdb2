"""The methods that scikit-learn requires of an estimator.

scikit-learn is imported only by the methods that it calls. They use `import_module`, because
`exceptions` treats a pending `lazy import` of scikit-learn as use of it by the program.
"""

import inspect
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Self

_get_signature = cache(inspect.signature)

# The private methods through which a subclass customizes scikit-learn's estimators
MIXTURE_HOOKS = (
    "_e_step",
    "_m_step",
    "_initialize",
    "_initialize_parameters",
    "_check_parameters",
    "_get_parameters",
    "_set_parameters",
    "_compute_lower_bound",
    "_estimate_log_prob",
    "_estimate_log_prob_resp",
    "_estimate_log_weights",
    "_estimate_weighted_log_prob",
    "_estimate_weights",
    "_estimate_means",
    "_estimate_precisions",
    "_estimate_wishart_full",
    "_estimate_wishart_tied",
    "_estimate_wishart_diag",
    "_estimate_wishart_spherical",
    "_print_verbose_msg_init_beg",
    "_print_verbose_msg_iter_end",
    "_print_verbose_msg_init_end",
)
KMEANS_HOOKS = (
    "_init_centroids",
    "_check_params_vs_input",
    "_check_test_data",
    "_validate_center_shape",
    "_transform",
)


class SklearnProtocol:
    _sklearn_estimator_type: ClassVar[str] = "clusterer"
    _allows_missing_values: ClassVar[bool] = False
    _allows_sparse_input: ClassVar[bool] = False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor parameters.

        Parameters
        ----------
        deep : bool, default=True
            Ignored, because no parameter is an estimator.

        Returns
        -------
        dict
            The value of each parameter, by name.

        Examples
        --------
        >>> fastmix.KMeans(3).get_params()["n_clusters"]
        3
        """
        return {name: getattr(self, name) for name in _get_parameter_defaults(type(self))}

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters. Their values are validated by `fit`.

        Parameters
        ----------
        **params
            The new values, by name.

        Returns
        -------
        self

        Examples
        --------
        >>> fastmix.KMeans().set_params(n_clusters=3)
        KMeans(n_clusters=3)
        """
        valid_names = list(_get_parameter_defaults(type(self)))
        for name in params.keys() - valid_names:
            raise ValueError(
                f"Invalid parameter {name!r} for {type(self).__name__}; use {valid_names}."
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        # Checkpoints store this text to identify their job, so its format must not change.
        defaults = _get_parameter_defaults(type(self))
        formatted = ((name, repr(value)) for name, value in self.get_params().items())
        arguments = (f"{name}={text}" for name, text in formatted if text != repr(defaults[name]))
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __sklearn_tags__(self) -> Any:
        utils = import_module("sklearn.utils")
        return utils.Tags(
            estimator_type=self._sklearn_estimator_type,
            target_tags=utils.TargetTags(required=False),
            transformer_tags=utils.TransformerTags() if hasattr(self, "transform") else None,
            input_tags=utils.InputTags(
                allow_nan=self._allows_missing_values, sparse=self._allows_sparse_input
            ),
        )

    def get_metadata_routing(self) -> Any:
        """Return the metadata that each method requests. This imports scikit-learn.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
            The requests for `sample_weight`.

        Examples
        --------
        >>> fastmix.KMeans().get_metadata_routing().fit.requests
        {'sample_weight': None}
        """
        if "_metadata_request" in vars(self):
            return vars(self)["_metadata_request"]
        metadata_routing = import_module("sklearn.utils.metadata_routing")
        request = metadata_routing.MetadataRequest(owner=type(self).__name__)
        for method_name in ("fit", "partial_fit", "score"):
            method = getattr(self, method_name, None)
            if method and "sample_weight" in inspect.signature(method).parameters:
                # `add_request` would count as the user's choice, which disables the auto-request.
                method_request = getattr(request, method_name)
                method_request.requests["sample_weight"] = None
                if hasattr(method_request, "add_auto_request"):  # scikit-learn 1.10 and later
                    method_request.add_auto_request("sample_weight")
        return request

    def set_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Configure scikit-learn's routing of `sample_weight` to `fit`.

        Parameters
        ----------
        sample_weight : bool, str or None
            True requests the weights, False declines them, and a string requests them under that
            alias. With None, a meta-estimator raises an error if it receives weights.

        Returns
        -------
        self

        Examples
        --------
        >>> model = fastmix.GaussianMixture().set_fit_request(sample_weight=True)
        >>> model.get_metadata_routing().fit.requests
        {'sample_weight': True}
        """
        return self._request_sample_weight("fit", sample_weight)

    def set_partial_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Configure scikit-learn's routing of `sample_weight` to `partial_fit`.

        Parameters
        ----------
        sample_weight : bool, str or None
            True requests the weights, False declines them, and a string requests them under that
            alias. With None, a meta-estimator raises an error if it receives weights.

        Returns
        -------
        self

        Examples
        --------
        >>> model = fastmix.GaussianMixture().set_partial_fit_request(sample_weight=True)
        >>> model.get_metadata_routing().partial_fit.requests
        {'sample_weight': True}
        """
        return self._request_sample_weight("partial_fit", sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Configure scikit-learn's routing of `sample_weight` to `score`.

        Parameters
        ----------
        sample_weight : bool, str or None
            True requests the weights, False declines them, and a string requests them under that
            alias. With None, a meta-estimator raises an error if it receives weights.

        Returns
        -------
        self

        Examples
        --------
        >>> model = fastmix.GaussianMixture().set_score_request(sample_weight=True)
        >>> model.get_metadata_routing().score.requests
        {'sample_weight': True}
        """
        return self._request_sample_weight("score", sample_weight)

    def _request_sample_weight(self, method_name: str, alias: bool | str | None) -> Self:
        self._metadata_request = self.get_metadata_routing()  # `clone` copies this attribute.
        getattr(self._metadata_request, method_name).add_request(param="sample_weight", alias=alias)
        return self


def reject_private_hooks(estimator_class: type) -> None:
    """Raise TypeError if `estimator_class` has a method that only scikit-learn would call."""
    hook_names = [
        name
        for base in estimator_class.__mro__
        for name in (KMEANS_HOOKS if hasattr(estimator_class, "fit_transform") else MIXTURE_HOOKS)
        if name in vars(base) and not base.__module__.startswith("sklearn.")
    ]
    if hook_names:
        raise TypeError(
            f"{estimator_class.__name__} overrides {', '.join(hook_names)}, which is private to "
            "scikit-learn and which fastmix never calls. To hold parameters constant, pass "
            "fixed= to GaussianMixture; to choose the initialization, pass means_init= or init=."
        )


def _get_parameter_defaults(estimator_class: type) -> dict[str, Any]:
    parameters = _get_signature(estimator_class).parameters
    return {name: parameter.default for name, parameter in parameters.items()}
