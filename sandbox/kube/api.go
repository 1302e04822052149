package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const requestTimeout = 20 * time.Second

// podAPI is the pods of one namespace. The generated clientset would bring in every API group for five requests.
type podAPI struct {
	config *rest.Config
	client *http.Client
	url    *url.URL
}

// refusal is an answer of the API server other than success.
type refusal struct {
	code    int
	message string
}

func (r *refusal) Error() string { return "the Kubernetes API server answered: " + r.message }

func notFound(err error) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.code == http.StatusNotFound
}

// findCluster takes the kubeconfig if there is one, and else the pod's service account.
func findCluster(namespace string) (*podAPI, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).
		ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("no Kubernetes cluster was found; set KUBECONFIG, or run in a pod with a service account: %w", err)
	}
	config.UserAgent = "glovebox"
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	return &podAPI{config, client, server.JoinPath("/api/v1/namespaces", namespace, "pods")}, err
}

func (a *podAPI) at(path string, query url.Values) *url.URL {
	address := a.url.JoinPath(path)
	address.RawQuery = query.Encode()
	return address
}

func (a *podAPI) open(ctx context.Context, method string, address *url.URL, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := a.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return nil, fmt.Errorf("the Kubernetes API server at %s can't be reached: %w", a.url.Host, err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	status := meta.Status{Message: response.Status}
	_ = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&status)
	return nil, &refusal{response.StatusCode, status.Message}
}

func (a *podAPI) call(ctx context.Context, method string, address *url.URL, body []byte, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := a.open(ctx, method, address, body)
	if err != nil {
		return err
	}
	defer reply.Close()
	return json.NewDecoder(reply).Decode(answer)
}

// create is not cancelled, since a pod could then appear after its removal. It tries again when the server is
// busy, or when pods that are made at once clash over the quota's count.
func (a *podAPI) create(pod *core.Pod) error {
	body, err := json.Marshal(pod)
	if err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		err := a.call(context.Background(), http.MethodPost, a.url, body, &struct{}{})
		if r, ok := errors.AsType[*refusal](
			err,
		); !ok || tries == 5 ||
			r.code != http.StatusConflict && r.code != http.StatusTooManyRequests {
			return err
		}
		time.Sleep(time.Duration(tries) * 200 * time.Millisecond)
	}
}

func (a *podAPI) get(ctx context.Context, name string) (*core.Pod, error) {
	pod := &core.Pod{}
	return pod, a.call(ctx, http.MethodGet, a.at(name, nil), nil, pod)
}

func (a *podAPI) delete(name string) error {
	err := a.call(context.Background(), http.MethodDelete, a.at(name, url.Values{"gracePeriodSeconds": {"0"}}), nil, &struct{}{})
	if notFound(err) {
		return nil
	}
	return err
}

// notRunning lists our pods that have yet to start, or have ended.
func (a *podAPI) notRunning(ctx context.Context) ([]core.Pod, error) {
	var list core.PodList
	query := url.Values{
		"labelSelector":   {managedBy + "=glovebox"},
		"fieldSelector":   {"status.phase!=Running"},
		"resourceVersion": {"0"},
	}
	err := a.call(ctx, http.MethodGet, a.at("", query), nil, &list)
	return list.Items, err
}

var errDeleted = errors.New("its pod was deleted or evicted")

// watch shows each state of a pod to settled, from the present one on, until that returns true or an error.
func (a *podAPI) watch(ctx context.Context, name string, settled func(*core.Pod) (bool, error)) error {
	for {
		pod, err := a.get(ctx, name)
		if notFound(err) {
			return errDeleted
		} else if err != nil {
			return err
		}
		if done, err := settled(pod); done || err != nil {
			return err
		}
		// Short watches also give settled a look at a pod that does not change.
		query := url.Values{
			"watch":           {"true"},
			"fieldSelector":   {"metadata.name=" + name},
			"resourceVersion": {pod.ResourceVersion},
			"timeoutSeconds":  {"3"},
		}
		events, err := a.open(ctx, http.MethodGet, a.at("", query), nil)
		if err != nil {
			return err
		}
		done, err := follow(events, settled)
		events.Close()
		if done || err != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func follow(events io.Reader, settled func(*core.Pod) (bool, error)) (bool, error) {
	for decoder := json.NewDecoder(events); ; {
		var event struct{ Object core.Pod }
		if decoder.Decode(&event) != nil || event.Object.Name == "" {
			return false, nil
		}
		if done, err := settled(&event.Object); done || err != nil {
			return done, err
		}
	}
}
