package registration

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
)

// extension has the fields of gardener-operator's Extension in Gardener v1.155.
type extension struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            struct {
		Resources  []resource `json:"resources"`
		Deployment struct {
			Resources []namedReference     `json:"resources"`
			Extension seedDeployment       `json:"extension"`
			Admission *admissionDeployment `json:"admission"`
		} `json:"deployment"`
	} `json:"spec"`
	Status json.RawMessage `json:"status"`
}

type resource struct {
	Kind                 string           `json:"kind"`
	Type                 string           `json:"type"`
	Primary              *bool            `json:"primary"`
	ClusterCompatibility []string         `json:"clusterCompatibility"`
	AutoEnable           []string         `json:"autoEnable"`
	ReconcileTimeout     *metav1.Duration `json:"reconcileTimeout"`
	WorkerlessSupported  bool             `json:"workerlessSupported"`
	Lifecycle            struct {
		Reconcile *string `json:"reconcile"`
		Delete    *string `json:"delete"`
		Migrate   *string `json:"migrate"`
	} `json:"lifecycle"`
}

type namedReference struct {
	Name        string                                    `json:"name"`
	ResourceRef autoscalingv1.CrossVersionObjectReference `json:"resourceRef"`
}

type seedDeployment struct {
	Helm                   helm                  `json:"helm"`
	Values                 json.RawMessage       `json:"values"`
	RuntimeClusterValues   json.RawMessage       `json:"runtimeClusterValues"`
	Policy                 *string               `json:"policy"`
	SeedSelector           *metav1.LabelSelector `json:"seedSelector"`
	InjectGardenKubeconfig bool                  `json:"injectGardenKubeconfig"`
}

type admissionDeployment struct {
	RuntimeCluster chart           `json:"runtimeCluster"`
	VirtualCluster chart           `json:"virtualCluster"`
	Values         json.RawMessage `json:"values"`
}

type chart struct {
	Helm helm `json:"helm"`
}

type helm struct {
	OCIRepository struct {
		Ref               *string                      `json:"ref"`
		Repository        string                       `json:"repository"`
		Tag               string                       `json:"tag"`
		Digest            *string                      `json:"digest"`
		PullSecretRef     *corev1.LocalObjectReference `json:"pullSecretRef"`
		CABundleSecretRef *corev1.LocalObjectReference `json:"caBundleSecretRef"`
	} `json:"ociRepository"`
}

// validate checks all but the charts' values. It is stricter than gardener-operator where this extension could not
// work: it serves one resource, and its admission needs both charts.
func (e *extension) validate() error {
	errs := apivalidation.ValidateObjectMeta(&e.Metadata, false, apivalidation.NameIsDNSLabel, field.NewPath("metadata"))
	at := field.NewPath("spec", "resources")
	if resources := e.Spec.Resources; len(resources) != 1 || !resources[0].isOurs() {
		errs = append(errs, field.Required(at, "it must have one entry, with kind: Extension and type: "+shootpolicy.ExtensionType))
	} else {
		errs = append(errs, resources[0].validate(at.Index(0))...)
	}

	at, deployment := field.NewPath("spec", "deployment"), e.Spec.Deployment
	errs = append(errs, validateReferences(deployment.Resources, at.Child("resources"))...)
	errs = append(errs, deployment.Extension.validate(at.Child("extension"))...)
	if admission := deployment.Admission; admission != nil {
		errs = append(errs, admission.RuntimeCluster.Helm.validate(at.Child("admission", "runtimeCluster"))...)
		errs = append(errs, admission.VirtualCluster.Helm.validate(at.Child("admission", "virtualCluster"))...)
	}
	if len(errs) > 0 {
		return errs.ToAggregate()
	}
	return e.checkTemplates(at.Child("extension", "runtimeClusterValues").String(), deployment.Extension.RuntimeClusterValues, false)
}

func (r resource) isOurs() bool {
	return r.Kind == kind && r.Type == shootpolicy.ExtensionType
}

func (r resource) validate(at *field.Path) (errs field.ErrorList) {
	if r.Primary != nil && !*r.Primary {
		errs = append(errs, field.Forbidden(at.Child("primary"), "no other controller serves this type; remove the field"))
	}
	compatible := r.ClusterCompatibility
	// This is gardener-operator's default.
	if len(compatible) == 0 {
		compatible = []string{"shoot"}
	}
	errs = append(errs, validateSet(r.ClusterCompatibility, []string{"garden", "seed", "shoot"}, at.Child("clusterCompatibility"))...)
	errs = append(errs, validateSet(r.AutoEnable, compatible, at.Child("autoEnable"))...)

	const before, after = "BeforeKubeAPIServer", "AfterKubeAPIServer"
	at = at.Child("lifecycle")
	return slices.Concat(errs,
		validateChoice(r.Lifecycle.Reconcile, at.Child("reconcile"), before, after, "AfterWorker"),
		validateChoice(r.Lifecycle.Delete, at.Child("delete"), before, after),
		validateChoice(r.Lifecycle.Migrate, at.Child("migrate"), before, after),
	)
}

func validateSet(items, allowed []string, at *field.Path) (errs field.ErrorList) {
	for i, item := range items {
		if slices.Contains(items[:i], item) {
			return append(errs, field.Duplicate(at.Index(i), item))
		}
		errs = append(errs, validateChoice(&item, at.Index(i), allowed...)...)
	}
	return errs
}

func validateChoice(value *string, at *field.Path, allowed ...string) field.ErrorList {
	if value == nil || slices.Contains(allowed, *value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(at, *value, allowed)}
}

var referenceName = regexp.MustCompile(`^[a-zA-Z0-9]+$`)

func validateReferences(references []namedReference, at *field.Path) (errs field.ErrorList) {
	names := map[string]bool{}
	for i, r := range references {
		if !referenceName.MatchString(r.Name) || names[r.Name] {
			errs = append(errs, field.Invalid(at.Index(i).Child("name"), r.Name, "it must be unique, and have only letters and digits"))
		}
		names[r.Name] = true
		if ref := r.ResourceRef; ref.APIVersion != "v1" || ref.Kind != "Secret" && ref.Kind != "ConfigMap" || ref.Name == "" {
			errs = append(errs, field.Required(at.Index(i).Child("resourceRef"), "it must name a Secret or a ConfigMap, with apiVersion: v1"))
		}
	}
	return errs
}

func (d seedDeployment) validate(at *field.Path) field.ErrorList {
	errs := d.Helm.validate(at)
	// Gardener has a field of this name too, so the API server takes a tag policy that is indented too little.
	if len(validateChoice(d.Policy, at, "OnDemand", "Always", "AlwaysExceptNoShoots")) > 0 {
		errs = append(errs, field.Forbidden(at.Child("policy"), "this is Gardener's OnDemand, Always or AlwaysExceptNoShoots; the tag policy belongs under values"))
	}
	return append(errs, metavalidation.ValidateLabelSelector(d.SeedSelector, metavalidation.LabelSelectorValidationOptions{}, at.Child("seedSelector"))...)
}

func (h helm) validate(at *field.Path) field.ErrorList {
	at = at.Child("helm", "ociRepository")
	switch oci := h.OCIRepository; {
	case oci.Ref != nil && (*oci.Ref == "" || oci.Repository != "" || oci.Tag != "" || oci.Digest != nil):
		return field.ErrorList{field.Invalid(at.Child("ref"), *oci.Ref, "it must name the chart, without repository, tag or digest beside it")}
	case oci.Ref == nil && (oci.Repository == "" || oci.Tag == "" && oci.Digest == nil):
		return field.ErrorList{field.Required(at, "give ref, or repository with tag or digest")}
	case oci.Digest != nil && !strings.HasPrefix(*oci.Digest, "sha256:"):
		return field.ErrorList{field.Invalid(at.Child("digest"), *oci.Digest, "it must start with sha256:")}
	}
	return nil
}
