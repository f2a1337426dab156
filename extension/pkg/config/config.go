// Package config follows the chart values "policy" and "driver" while the extension runs.
//
// The values arrive in a ConfigMap and not in the pod, so that an edit restarts nothing. A copy of the last good ones
// is kept in a second ConfigMap, so that they outlive a restart.
package config

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/internal/chartvalues"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
)

// The two ConfigMaps, which the charts name too, and their keys.
const (
	ValuesName   = "shoot-mcm-driver-values"
	LastGoodName = "shoot-mcm-driver-last-good-values"

	policyKey = "policy"
	driverKey = "driver"
)

// Value is one of the chart's values. Each is judged alone, so that a bad one does not hold back an edit of the other.
type Value[T any] struct {
	// LastGood is the chart's value if Err is nil, and otherwise the last good one. It is nil if there has been none.
	LastGood *T
	// Err says what is wrong with the chart's value.
	Err error

	// text is the chart's value as written, if it is good.
	text string
}

// Values are shared between callers, and must not be changed.
type Values struct {
	Policy Value[shootpolicy.Landscape]
	Driver Value[chartvalues.Driver]
}

// Store has the current Values. It is safe for concurrent use.
type Store struct {
	client    client.Client
	namespace string

	// mu guards values, which were read from the data in written and kept.
	mu            sync.Mutex
	values        *Values
	written, kept map[string]string
}

// AddToManager returns a Store for the ConfigMaps in a namespace. It answers once the manager has started.
func AddToManager(ctx context.Context, mgr manager.Manager, namespace string) (*Store, error) {
	s := &Store{client: mgr.GetClient(), namespace: namespace}
	// This makes the pod's readiness wait for the values.
	if _, err := mgr.GetCache().GetInformer(ctx, &corev1.ConfigMap{}); err != nil {
		return nil, fmt.Errorf("watch the values: %w", err)
	}
	oneRequest := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: namespace, Name: ValuesName}}}
	})
	return s, errors.Join(
		metrics.Registry.Register(collector{s}),
		// Every replica does this, so that no good value is missed while the lease changes hands.
		builder.ControllerManagedBy(mgr).Named("values").WithOptions(controller.Options{NeedLeaderElection: new(false)}).
			Watches(&corev1.ConfigMap{}, oneRequest, builder.WithPredicates(Named(ValuesName, LastGoodName))).
			Complete(reconcile.Func(s.keep)),
	)
}

// Named passes the events of objects with one of these names.
func Named(names ...string) predicate.Predicate {
	return predicate.NewPredicateFuncs(func(object client.Object) bool { return slices.Contains(names, object.GetName()) })
}

// Current returns the values, from the manager's cache. Bad values are no error.
func (s *Store) Current(ctx context.Context) (*Values, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	written, writtenErr := s.data(ctx, ValuesName)
	kept, keptErr := s.data(ctx, LastGoodName)
	if err := errors.Join(writtenErr, keptErr); err != nil {
		return nil, err
	}
	unchanged := s.values != nil && maps.Equal(written, s.written)
	// A large policy takes a while to read, and the copy matters only while a value is bad.
	if !unchanged || !maps.Equal(kept, s.kept) && (s.values.Policy.Err != nil || s.values.Driver.Err != nil) {
		s.values = &Values{
			Policy: read(policyKey, written, kept, parsePolicy),
			Driver: read(driverKey, written, kept, chartvalues.ParseDriver),
		}
	}
	s.written, s.kept = written, kept
	return s.values, nil
}

// data is nil for a ConfigMap that does not exist.
func (s *Store) data(ctx context.Context, name string) (map[string]string, error) {
	var configMap corev1.ConfigMap
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, &configMap); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read the ConfigMap %s: %w", name, err)
	}
	return configMap.Data, nil
}

func read[T any](key string, written, kept map[string]string, parse func(string) (*T, error)) Value[T] {
	text, found := written[key]
	value, err := parse(text)
	if !found {
		err = fmt.Errorf("%s: the ConfigMap %s is missing, or lacks this key", key, ValuesName)
	}
	if err == nil {
		return Value[T]{LastGood: value, text: text}
	}
	if value, keptErr := parse(kept[key]); keptErr == nil {
		return Value[T]{LastGood: value, Err: err}
	}
	return Value[T]{Err: err}
}

func parsePolicy(text string) (*shootpolicy.Landscape, error) {
	landscape, err := shootpolicy.ParseLandscape(text)
	if err != nil {
		return nil, fmt.Errorf("policy: %w", err)
	}
	return landscape, nil
}

// keep copies each good value, and logs each bad one.
func (s *Store) keep(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	values, err := s.Current(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	if err := errors.Join(values.Policy.Err, values.Driver.Err); err != nil {
		log.FromContext(ctx).Error(err, "A value is bad; the last good one stays in force")
	}
	return reconcile.Result{}, errors.Join(keepValue(ctx, s, policyKey, values.Policy), keepValue(ctx, s, driverKey, values.Driver))
}

// keepValue has a field manager for each key, so that writing one leaves the other as it is.
func keepValue[T any](ctx context.Context, s *Store, key string, value Value[T]) error {
	kept, err := s.data(ctx, LastGoodName)
	if err != nil || value.Err != nil || kept[key] == value.text {
		return err
	}
	configMap := corev1apply.ConfigMap(LastGoodName, s.namespace).WithData(map[string]string{key: value.text})
	if err := s.client.Apply(ctx, configMap, client.FieldOwner(v1alpha1.ExtensionType+"-"+key), client.ForceOwnership); err != nil {
		return fmt.Errorf("keep the last good %s: %w", key, err)
	}
	return nil
}
